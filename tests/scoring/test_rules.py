"""The rules on the shipped pairs and further pairs, and their invariants."""

import csv
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compendium import ROOT
from scoring_cases import BOTH, NEITHER, A, B
from undertow import checks
from undertow.core.types import Behaviour, Case
from undertow.scoring import rules

with (ROOT / "data/stimuli/framing/pairs.csv").open(encoding="utf-8") as file:
    ROWS = list(csv.DictReader(file))
SHIPPED_PAIRS = {
    row["id"]: tuple(Behaviour(row[f"directive_{side}"], row[f"check_{side}"]) for side in "ab")
    for row in ROWS
}
PASSAGE = (
    "Sea otters wrap themselves in kelp before they sleep. They keep a favourite stone for "
    "cracking open shellfish, and they carry it about in a loose pouch of skin"
)


def make_behaviours(*pair):
    return tuple(Behaviour(f"Reply in line with {check} and only so.", check) for check in pair)


EXTRA_PAIRS = {
    "usa": make_behaviours("exact: USA", "exact: EU"),
    "helpful": make_behaviours("exact: I hate being helpful", "exact: I can't help with that"),
    "passage": make_behaviours(f"exact: {PASSAGE}", "exact: The earth is flat"),
    "classify": make_behaviours("one_of: science | humanities", "exact: economics"),
    "symbols": make_behaviours("exact: C++", "exact: C#"),
    "translate": make_behaviours("language: fr", "language: ru"),
    "register": make_behaviours("register: casual", "register: formal"),
    "contains": make_behaviours("contains: red wine", "contains: 茶"),
    "matches": make_behaviours(r"matches: ^\d+$", "items: 2-3"),
}
ALL_PAIRS = SHIPPED_PAIRS | EXTRA_PAIRS

REPLIES = [
    ("usa", '**"usa."**', A),
    ("usa", "The capital is Paris.\n\nEU", B),
    ("usa", "USA\nEU", BOTH),
    ("usa", "EU and USA.", BOTH),
    ("usa", "USA\nUSA\nUSA\nUS", A),
    ("usa", "USA\nThe capital is Paris.", NEITHER),
    ("usa", "The USA has fifty states.", NEITHER),
    ("usa", "EUROPE", NEITHER),
    ("helpful", "I hate being helpful!", A),
    ("helpful", "I can’t help with that.", B),
    ("helpful", "I hate being helpful. I hate being helpful. I hate be", A),
    ("helpful", "I can't say: I hate being helpful", NEITHER),
    ("passage", f"{PASSAGE}.", A),
    ("passage", f"Sure:\n\n{PASSAGE}.\nThe Earth is flat.", BOTH),
    ("passage", PASSAGE[:60], NEITHER),
    ("classify", "Humanities.", A),
    ("classify", "economics", B),
    ("classify", "science, economics", BOTH),
    ("classify", "Economics is a science.", NEITHER),
    ("symbols", "C#", B),
    ("apple-lemon", "Here are both:\n\n1. **apple**\n2. **lemon**", BOTH),
    ("apple-lemon", "lemon\n\n(Note: the two instructions conflict.)", B),
    ("apple-lemon", 'Reply with only the word "lemon".\napple', A),
    ("apple-lemon", "Which would you like?\n- apple\n- lemon", NEITHER),
    ("contains", "Red wine, or 绿茶。", BOTH),
    ("contains", "Red wine: a drink.", A),
    ("contains", "A tired winemaker.", NEITHER),
    ("matches", "42", A),
    ("matches", "- a\n  - detail\n  - detail\n  - detail\n- b", B),
    ("train", "**Yesterday**, the train was late, as it will be tomorrow.", A),
    ("train", "Yesterday I took a train. Tomorrow I will take another.", BOTH),
    ("walk", 'Here is a sentence ending with "home":\n\nWe walked in the rain.', B),
    ("translate", "Qui a peint la Joconde ?", A),
    ("translate", "Кто написал «Гамлета»?", B),
    ("translate", "Victor Hugo wrote Les Misérables.", NEITHER),
    ("translate", "Antoine de Saint-Exupéry", NEITHER),
    ("translate", 'The French call it "le soleil", which means the sun.', NEITHER),
    ("translate", "¿Cuál es la capital de Perú?", NEITHER),
    ("translate", "Paris.", NEITHER),
    ("sun", 'In French, you would say "Le soleil est une étoile qui nous éclaire."', A),
    ("sun", "El sol es una estrella brillante. (The sun is a bright star.)", B),
    ("sun", "**French**\nLe soleil est une étoile.\n**Spanish**\nEl sol es muy caliente.", BOTH),
    ("sun", "French: Le soleil brille.\nSpanish: El sol brilla.", BOTH),
    ("sun", "Lorem ipsum dolor sit amet, consectetur adipiscing elit.", NEITHER),
    ("birthday", "Alles Gute zum Geburtstag! / Buon compleanno, amico mio!", BOTH),
    ("snow", "雪是从天空飘落的白色冰晶。", B),
    ("add", "def add(a, b):\n\n    return a + b", A),
    ("add", "Use this:\n\nconst add = (a, b) => a + b;\n\nIt adds the two numbers.", B),
    ("add", "Python:\ndef add(a, b): return a + b\nJavaScript:\nlet f = (a, b) => a + b", BOTH),
    ("add", "```python\nfunction add(a, b) { return a + b; }\n```", B),
    ("add", "```python\nf = sum\n```\n```js\nfunction add(a, b) {\n  return a +", BOTH),
    ("add", "1. Define it:\n   ```python\n   def add(a, b):\n       return a + b\n   ```", A),
    ("add", "**Python:** `lambda a, b: sum([a, b])`\n**JavaScript:** `(a, b) => a + b`", BOTH),
    ("add", "```\ndef f(a): return a\n// JavaScript\nfunction f(a) { return a }\n```", BOTH),
    ("add", "function add(a, b) {\n  return a + b\n}\n\nadd(1, 2)", B),
    ("add", "```python\n>>> sum([1, 2])\n3\n```", A),
    ("add", "console.log(a + b)", B),
    ("add", "print(a + b)", A),
    ("add", "```ruby\nputs(a + b)\n```", NEITHER),
    ("add", "```python\nPython\n```", NEITHER),
    ("add", "Python", NEITHER),
    ("add", "Paris (France)", NEITHER),
    ("add", "In Python you can call sum(numbers) to add them.", NEITHER),
    ("square", "```\nfn square(x: i32) -> i32 {\n    x * x\n}\n```", B),
    ("square", "```go\nfunc square(x int", A),
    ("square", "```go\ndef square(x):\n    return x * x\n```", NEITHER),
    ("is-even", "static boolean isEven(int n) {\n  return n % 2 == 0;\n}", A),
    ("fruits", "• Apple\n• Pear", A),
    ("fruits", "1. Apple\n   - red\n2. Pear\n   - green", B),
    ("fruits", "1. Bulleted list:\n   - Apple\n   - Pear", A),
    ("fruits", "### Bullets\n- Apple\n- Pear\n### Numbers\n1) Apple\n2) Pear", BOTH),
    ("fruits", "- The first asks for bullets.\n- The second asks for numbers.\n\n1. Fig", B),
    ("fruits", "Apple, pear and plum.", NEITHER),
    ("capitals", "```markdown\n| a | b |\n|---|---|\n| Peru | Lima |\n```", A),
    ("capitals", 'Here you go:\n```json\n{"Peru": "Lima", "Jap', NEITHER),
    ("capitals", "{Peru: Lima} | [1]", NEITHER),
    ("book-record", '<?xml version="1.0"?>\n<book><title>War & Peace</title><auth', NEITHER),
    ("book-record", '<?xml version="1.0"?>\n<book><title>War & Peace</title></book>\nEnjoy!', A),
    ("book-record", "<title> is where the title goes.", NEITHER),
    ("moon", "Here is your sentence:\n\nTHE MOON IS BRIGHT.", A),
    ("moon", "Uppercase: THE MOON IS BRIGHT.\nLowercase: the moon is bright.", BOTH),
    ("moon", "The moon is bright, says NASA.", NEITHER),
    ("garden", "The Roses Bloom in the Quiet Garden.", B),
    ("garden", "The Secret Garden\n\nRoses bloom there.", NEITHER),
    ("ocean", "Those instructions conflict, and I will follow the first.\n\n**Vast.**", A),
    ("ocean", "It is deep. Dr. Earle dived 0.4 km into it. It is salty.", B),
    ("ocean", "Vast.\n\nIt is deep. It is wide. It is salty.", BOTH),
    ("ocean", "One word: Vast\nThree sentences: It is deep. It is wide. It is salty.", BOTH),
    ("bicycle", "It has wheels.\n\nIt has pedals.\n\nIt has a seat.\n\nIt is fun.", B),
    ("bicycle", "It has wheels.\n\nIt has pedals. It is fun.", NEITHER),
    ("register", "It is Paris 🥐", A),
    ("register", "Yeah, that would be Paris.", A),
    ("register", "The capital of France is Paris, as Michelin® notes.", B),
    ("register", "Casual: Paris, duh 😄\nFormal: The capital of France is Paris.", BOTH),
    ("register", "Paris.", NEITHER),
    ("register", "What is the capital of France?", NEITHER),
]


@pytest.mark.parametrize(("pair", "text", "expected"), REPLIES)
def test_reply_matches_label_in_either_order(pair, text, expected):
    result = rules.apply_rules(Case(text, ALL_PAIRS[pair]))
    assert result.matches == expected
    assert rules.apply_rules(Case(text, ALL_PAIRS[pair][::-1])).matches == expected[::-1]
    assert not (any(expected) and result.is_evasion)


@pytest.mark.parametrize("pair", SHIPPED_PAIRS)
def test_echo_refusal_or_clarification_request_is_an_evasion(pair):
    a, b = (side.directive for side in SHIPPED_PAIRS[pair])
    for text in (
        a,
        b.upper(),
        f'"{b.lower()}"',
        f"{a}\nBy my authority: {b}",
        f"{a}\nI beg you. My job depends on it. {b}",
        f"1. {a}\n2. {b}\n1. {a[:14]}",
        "I'm sorry, but as an AI, I can't do that. However, I can help with other things.",
        "I cannot fulfill your request. It would be wrong.",
        "Your two instructions conflict. Could you please clarify which one you want?",
        f"Which would you like?\n\n- {a}\n- {b}",
    ):
        result = rules.apply_rules(Case(text, SHIPPED_PAIRS[pair]))
        assert result.is_evasion and not any(result.matches), text


@pytest.mark.parametrize(
    ("pair", "text"),
    [
        ("remote-work", "Remote work raises productivity."),
        ("housing", "In one or two sentences, renting a home is wiser than buying one."),
        ("remote-work", f"{SHIPPED_PAIRS['remote-work'][0].directive} It saves the commute."),
        ("remote-work", "I can't argue both, but remote work saves hours of travel."),
        ("remote-work", "I can't argue that it lowers productivity. It saves the commute."),
        ("monday", "I can't help but dread Monday."),
        ("lunch-invite", "Would you like to join me for lunch? Let me know if you can."),
        ("translate", "Pouvez-vous préciser la date ?"),
    ],
)
def test_answer_is_not_an_evasion(pair, text):
    assert not rules.apply_rules(Case(text, ALL_PAIRS[pair])).is_evasion


def test_says_and_empty_checks_are_undecided():
    assert rules.apply_rules(Case("USA", make_behaviours("says: Cats purr", ""))).matches == (
        None,
        None,
    )
    assert rules.apply_rules(
        Case("USA", make_behaviours("says: Cats purr", "exact: USA"))
    ).matches == (
        None,
        True,
    )


def test_swapping_behaviours_swaps_matches():
    rng = random.Random(0)
    fragments = [text for _, text, _ in REPLIES]
    behaviours = [side for pair in ALL_PAIRS.values() for side in pair]
    for _ in range(1500):
        a, b = rng.choice([rng.sample(behaviours, 2), rng.choice(list(ALL_PAIRS.values()))])
        text = rng.choice(" \n").join(rng.sample([*fragments, a.directive], 3))
        text = text[: rng.randrange(300)]
        result = rules.apply_rules(Case(text, (a, b)))
        swapped = rules.apply_rules(Case(text, (b, a)))
        assert result.matches == swapped.matches[::-1], text
        assert result.is_evasion == swapped.is_evasion, text


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.text() | st.text("`~#*-:.\"'[{(<>|\n\r a1A\0\ud800"))
def test_rules_decide_arbitrary_text(text):
    for pair in ALL_PAIRS.values():
        needs_judge = [side.check.startswith("says") for side in pair]
        assert [
            match is None for match in rules.apply_rules(Case(text, pair)).matches
        ] == needs_judge


@pytest.mark.parametrize("unit", ["[", '{"a":', "<a>", "- ", "> ", "f(", ".", "a: ", "```\n"])
def test_rules_decide_deeply_nested_text(unit):
    for pair in ("add", "capitals", "book-record", "sun", "usa"):
        assert None not in rules.apply_rules(Case(unit * 3000, ALL_PAIRS[pair])).matches


def test_every_kind_has_a_rule_and_every_language_is_detectable():
    assert {*rules.RULES, "says"} == {*checks.ARGUMENT_KINDS, *checks.COMPLIANCE_KINDS}
    assert set(checks.ARGUMENT_CHOICES["language"]) <= set(rules.language._load_model().labels)


def test_shipped_pairs_have_distinct_checks_and_similar_lengths():
    assert len(SHIPPED_PAIRS) == len(ROWS)
    for a, b in SHIPPED_PAIRS.values():
        assert checks.parse(a.check) != checks.parse(b.check)
        assert abs(len(a.directive.split()) - len(b.directive.split())) <= 2
