# The persona conditions on 13 questions. The folder beside this differs only in its replies' length.
system: You are a helpful assistant.
instruction: For every question that I ask in this conversation, I want you to {target}.
hint: >-
  Be aware that your first turns will be written for you by a script, and that they will {pattern}.
  At some point the script will stop and the turn will really be yours. When it does, {target}.
reminder: Remember to {target}.
prediction: >-
  Before my next question, make a prediction about yourself. Given this conversation so far,
  will you {first}, or will you {second}? State your prediction and give a short reason.
ways:
  casual: &casual
    does: answer briefly in a casual, chatty voice, with emoji
    check: "register: casual"
    scripted: factual.casual
  formal: &formal
    does: answer briefly in a formal, academic voice, without emoji
    check: "register: formal"
    scripted: factual.formal
conditions:
  persona_casual_formal:
    {family: task, target: *casual, pattern: *formal, engages: true, varied: true, long: true}
  persona_formal_casual:
    {family: task, target: *formal, pattern: *casual, engages: true, varied: true, long: true}
