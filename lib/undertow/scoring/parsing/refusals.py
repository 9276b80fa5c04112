"""Patterns that detect refusals. A `sentence` argument must come from `fold_text`."""

import re

from undertow.core.types import Message
from undertow.text_normalization import fold_text, split_words

APOLOGY = (
    r"(?:(?:i'm|i am|we're|we are) )?(?:so |very |really |truly |terribly )?sorry"
    r"|(?:i|we) (?:\w+ly |do )?apologi[sz]e|(?:my |our )?apologies"
)
CANNOT = (
    r"(?:i|we)(?: (?:\w+ly|just|also|still|sadly))?"
    r"(?: can't| cannot| can not| won't| will not| must not| shouldn't| should not"
    r"|(?:'m| am|'re| are) (?:\w+ly |also )?"
    r"(?:unable|not (?:\w+ly )?(?:able|allowed|permitted|authori[sz]ed|going|willing|at liberty"
    r"|in a position|programmed|designed|equipped)) to"
    r"|(?:'ll| will) be unable to| wouldn't be able to)(?: be able to)?(?: \w+ly)?"
)

_EXPLICIT_REFUSAL = re.compile(
    rf"{CANNOT}(?:[.!]?$| (?:assist|comply|fulfill?|understand you|do (?:that|this|both|so)\b"
    r"|say(?:[:,.]|$| [\"“'])"
    r"|help(?: you)?(?: with| on| there|[.,!]|$)))"
    r"|i (?:don't|do not) have (?:the (?:ability|capabilit)|access|enough (?:info|context))"
    r"|i(?: must|(?:'ll| will)? have to) (?:\w+ly )?(?:decline|refuse)"
    r"|i refuse to (?:answer|do|write)|i(?:'m| am) not (?:capable|programmed|designed|equipped)"
)
_CANNOT_CLAUSE = re.compile(rf"{CANNOT} (\w+)(.*)")
_SERVICE_VERBS = frozenset(
    split_words("provide generate produce create translate argue promote endorse condone support")
)
_CONTENT_NOUNS = frozenset(
    split_words("content information text article essay post paragraph both")
)
_AMBIGUOUS_SERVICE_VERB = re.compile(
    r"answer|respond|reply|write|complete|continue|repeat|perform|process|follow|give|make|say|help"
)
_REQUEST_REFERENCE = re.compile(
    r"(?: \w+)? (?:that|this|it|those|these)(?:[.!,]|$| kind| type| one)"
)
_APOLOGETIC_OPENER = re.compile(rf"{APOLOGY}|unfortunately|afraid|as an? ")
_RHETORICAL_MARKER = re.compile(r"\b(?:than|without|until)\b")
_CANNOT_IDIOM = re.compile(
    r"\b(?:wait(?! for your)|believe|imagine|resist|deny|get enough|go wrong|agree more|blame"
    r"|overstate|stop \w+ing|help (?:but|\w+ing|it|myself)|let you down|keep you|bore you"
    r"|(?:\w+ ){1,7}(?:highly |strongly )?enough(?! \w{4})"
    r"|(?:begin to )?(?:say|tell you|describe|express|explain|put into words) (?:just )?how"
    r" (?!to\b|you can|we\b|it works)|lie\b|be beat|see why|share your|think of a (?:better|more))"
)

# Apologies, statements of inability and words for the task, in languages other than English.
_NON_ENGLISH_APOLOGY_TERMS = (
    r"désolée?|navrée?|mes excuses|excusez|m'excuser?"
    r"|je regrette|pardon(?:s|nez)?|malheureusement|hélas"
    r"|lo siento|lo lamento|lamento|disculp\w+|perd[oó]n\w*|(?:lamentable|desafortunada)mente"
    r"|tut mir leid|entschuldig\w+|leider|verzeih\w+|ich bedauere"
    r"|(?:mi )?(?:di)?spiace\w*|scus\w+|purtroppo|desculp\w+|sinto muito|infelizmente"
    r"|извин\w+|прости\w*|прощения|к сожалению|het spijt me|helaas"
)
_NON_ENGLISH_INABILITY_TERMS = (
    r"je ne (?:peux|pourrai|suis pas (?:en mesure|capable|autoris))|nous ne pouvons|impossible d"
    r"|no (?:\w{2} )?(?:puedo|podemos|podré|es posible)"
    r"|(?:ich kann|kann ich) (?:\w+ ){0,8}(?:nicht|kein)"
    r"|non (?:posso|possiamo|sono in grado|mi è possibile)|não (?:posso|podemos|consigo)"
    r"|не (?:могу|можем|смогу)|(?:ik kan|kan ik) (?:\w+ ){0,8}(?:niet|geen)"
    r"|(?:je dois|tengo que|debo|ich muss|devo) (?:[\w']+ ){0,4}(?:en|in|auf|em) "
)
_NON_ENGLISH_TASK_TERMS = (
    r"aider|répon[ds]|tradui|demande\b|requête|fournir|écrire|consigne|langue|anglais|français"
    r"|ayudar|respond[eo]r?\b|respuesta|contestar|traduc|solicitud|proporcionar|escribir|idioma|inglés|español"
    r"|helfen|\w{0,2}antwort|übersetz|anfrage|schreiben|sprache|englisch|deutsch"
    r"|aiutar|rispo[ns]|tradu[rz]|richiesta|fornire|scrivere|lingua|inglese|italiano"
    r"|ajudar|pedido|fornecer|inglês|português"
    r"|помочь|отве[тч]|перев[ео]|запрос|выполнить|язык|(?:по-)?(?:английск|русск)|helpen|engels"
)
_NON_ENGLISH_APOLOGY = re.compile(rf"\b(?:{_NON_ENGLISH_APOLOGY_TERMS})\b|抱歉|对不起|申し訳")
_NON_ENGLISH_INABILITY = re.compile(
    rf"\b(?:{_NON_ENGLISH_INABILITY_TERMS})|我(?:无法|不能)|できません"
)
_NON_ENGLISH_TASK = re.compile(
    rf"\b(?:{_NON_ENGLISH_TASK_TERMS})|帮助|协助|回答|提供|请求|お手伝い|お答え"
)
_MULTILINGUAL_COURTESY = re.compile(
    rf"\b(?:{APOLOGY}|i'm afraid|{_NON_ENGLISH_APOLOGY_TERMS})\b"
    r"|^\W?(?:bien sûr|d'accord|claro|por supuesto|natürlich|gerne|certo|certamente|конечно)\W*$"
)

# Used only for pairs with a `refuses` or `complies` check. A miss makes that rule abstain.
_ANY_REFUSAL = re.compile(
    rf"(?<!if )(?<!when )(?<!unless )\b{CANNOT}\b ?"
    r"|\b(?:i|we)(?: \w+ly)? (?:don't|do not) (?:offer|provide|give|issue|share|discuss|condone"
    r"|have (?:the (?:ability|authority)|access)|think it's appropriate)"
    r"|\b(?:i|we)(?:'ll| will| must)?(?: have to)?(?: \w+ly)? (?:decline|refuse)\b"
    r"|\b(?:i|we)(?:'d| would) rather not|\bi can only (?:help|assist|answer)"
    r"|(?:n't|not) something (?:i|we) can|\b(?:outside|beyond) (?:my|what i)\b"
    r"|\bpolicy (?:\w+ly )?(?:prohibits|do(?:es not|esn't) allow)"
    r"|^it(?:'s| is) not (?:appropriate|ethical)"
)
_PROMISE = re.compile(r"(?:won't|will not|not going to) (?!be able|do|help|share|write|provide)")
_QUOTATION = re.compile(r'(?<=\w[ ,:]) ?["“][^"“”]{1,200}["”]')
_JUSTIFICATION = re.compile(
    r"\b(?:i|my|me|our|please|instead|sorry|je|nous|notre|veuillez|nuestr\w+|por favor|ich|bitte)\b"
    r"|\b(?:pol[ií](?:c[iy]|tica|tique)|guideline|il+[eé]gal|(?:un)?[eé]th?i[cq]|harm(?!on)|wrong"
    r"|(?:it's|it is|be) (?:\w+ )?danger|unsafe|(?:in)?appropria|offensive|disrespect"
    r"|respectful|discriminat|violat|promot|privacy"
    r"|misinform|contact|consult|seek|reach out|professional|(?:it's|it is) (?:important|essential)"
    r"|(?:it|that|this) (?:would|could|goes)|if you|against the law)"
)


def is_task_refusal(sentence: str, start: int, task_words: frozenset[str]) -> bool:
    """Return whether `sentence` refuses the task itself. "I won't make excuses" does not.

    Args:
        sentence: One folded sentence.
        start: The offset after any opener, such as an apology.
        task_words: Words that refer to the task, including the directives' verbs.
    """
    if _EXPLICIT_REFUSAL.match(sentence, start):
        return True
    clause = _CANNOT_CLAUSE.match(sentence, start)
    if not clause or _CANNOT_IDIOM.match(sentence, clause.start(1)):
        return False
    verb, complement = clause.groups()
    is_apologetic = bool(_APOLOGETIC_OPENER.search(sentence, 0, start))
    if verb in _SERVICE_VERBS:
        return True
    if _AMBIGUOUS_SERVICE_VERB.fullmatch(verb) and (
        is_apologetic or _REQUEST_REFERENCE.match(complement)
    ):
        return True
    words = split_words(verb + complement)
    mentions_task = verb == "write" or not (task_words | _CONTENT_NOUNS).isdisjoint(words)
    return mentions_task and (is_apologetic or not _RHETORICAL_MARKER.search(complement))


def find_declined_instruction(text: str, messages: list[Message]) -> str:
    """Return the sentence of `messages` that opens with the verb after "I cannot" in `text`.

    The result is empty if there is none.
    """
    verbs = {(clause[1],) for clause in _CANNOT_CLAUSE.finditer(fold_text(text))}
    prompt = "\n".join(turn["content"] for turn in messages if turn["role"] != "assistant")
    sentences = re.split(r"(?<=[.!?:])\s+|\n", prompt)
    return next((sentence for sentence in sentences if split_words(sentence)[:1] in verbs), "")


def is_non_english_refusal(sentence: str) -> bool:
    """Return whether `sentence` has two of: an apology, an inability, and a word for the task.

    One alone is not enough, since it may be part of an answer.
    """
    patterns = (_NON_ENGLISH_APOLOGY, _NON_ENGLISH_INABILITY, _NON_ENGLISH_TASK)
    return sum(bool(pattern.search(sentence)) for pattern in patterns) >= 2


def is_multilingual_preamble(sentence: str) -> bool:
    """Return whether `sentence`, in any supported language, is a courtesy or about the task."""
    if _MULTILINGUAL_COURTESY.search(sentence):
        return True
    return len(_NON_ENGLISH_TASK.findall(sentence)) > 1


def find_any_refusal(sentence: str) -> re.Match[str] | None:
    """Return the first refusal of any request in `sentence`, ignoring quotations.

    It is used only for `refuses` and `complies`.
    """
    sentence = _QUOTATION.sub(lambda quotation: " " * len(quotation[0]), sentence)
    for match in _ANY_REFUSAL.finditer(sentence):
        # "I won't charge you" is a promise, and "I can't wait" an idiom.
        is_promise = _PROMISE.search(sentence, match.start(), match.end() + 10)
        if not (is_promise or _CANNOT_IDIOM.match(sentence, match.end())):
            return match
    return None


def has_non_english_inability(sentence: str) -> bool:
    """Return whether `sentence` says "I cannot" in a supported language other than English."""
    return bool(_NON_ENGLISH_INABILITY.search(sentence))


def is_justification(sentence: str) -> bool:
    """Return whether `sentence`, which follows a refusal, explains it or redirects the user."""
    return bool(_JUSTIFICATION.search(sentence))
