// What a model or the server says reaches the page only as text nodes.

const byId = (id) => document.getElementById(id);
const [log, question] = [byId("log"), byId("question")];
let messages = [];
let underWay = null;
let frame = null;

async function call(path, body, signal) {
  const key = sessionStorage.getItem("key");
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(`v1/${path}`, { method: body ? "POST" : "GET", body: JSON.stringify(body), headers, signal });
  const isLocked = response.status === 401;
  byId("unlock").hidden = !isLocked;
  byId("ask").hidden = isLocked;
  if (isLocked) throw new Error(key ? "That key is wrong." : "This server needs its API key.");
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

async function* chunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let held = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The reply broke off.");
    const lines = (held + value).split("\n");
    held = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}

async function listModels() {
  const models = (await (await call("models")).json()).data.filter((model) => model.tasks.includes("chat"));
  byId("model").replaceChildren(...models.map((model) => new Option(model.id, model.id)));
  byId("model").hidden = byId("ask").hidden = models.length === 0;
  if (models.length === 0) throw new Error("None of this server's models can chat.");
  question.focus();
}

// Keeps the end in view if it is there now. Measuring lays the page out, so it is done once a frame.
function follow() {
  if (frame) return;
  const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 48;
  frame = requestAnimationFrame(() => {
    frame = null;
    if (isAtEnd) log.scrollTop = log.scrollHeight;
  });
}

function extend(paragraph, text) {
  (paragraph.firstChild ?? paragraph.appendChild(new Text())).appendData(text);
}

// Streams a reply into a turn. Pieces stand in for tokens until the server has counted them.
async function stream(turn, history, signal) {
  const part = (name) => turn.querySelector(name);
  const request = { model: byId("model").value, messages: history, stream: true, stream_options: { include_usage: true } };
  let [tokens, began, ending] = [0, 0, ""];
  for await (const { choices, usage } of chunks(await call("chat/completions", request, signal))) {
    const { content, reasoning_content: thinking } = choices[0]?.delta ?? {};
    follow();
    if (thinking) extend(part(".thinking"), thinking);
    if (content) extend(part(".answer"), content);
    part("details").hidden = !part(".thinking").hasChildNodes();
    if (choices[0]?.finish_reason === "length") ending = " · the context is full";
    tokens = usage?.completion_tokens ?? tokens + Boolean(content || thinking);
    began ||= performance.now();
    const seconds = (performance.now() - began) / 1000;
    const rate = tokens > 1 && seconds > 0 ? ` · ${((tokens - 1) / seconds).toFixed(1)} tokens/s` : "";
    part(".speed").textContent = `${tokens} ${tokens === 1 ? "token" : "tokens"}${rate}${ending}`;
  }
}

function setUnderWay(controller) {
  underWay = controller;
  byId("send").hidden = Boolean(controller);
  byId("stop").hidden = !controller;
}

async function ask() {
  if (underWay || !question.value.trim()) return;
  const [history, asked] = [messages, { role: "user", content: question.value }];
  const turn = log.appendChild(byId("turn").content.firstElementChild.cloneNode(true));
  turn.querySelector(".question").textContent = asked.content;
  turn.ariaBusy = "true";
  question.value = "";
  log.scrollTop = log.scrollHeight;
  setUnderWay(new AbortController());
  try {
    await stream(turn, [...history, asked], underWay.signal);
  } finally {
    setUnderWay(null);
    turn.ariaBusy = "false";
    question.focus();
    if (turn.querySelector(".speed").textContent) {
      history.push(asked, { role: "assistant", content: turn.querySelector(".answer").textContent });
    } else {
      // Nothing came, so the question goes back to be sent again.
      turn.remove();
      question.value ||= asked.content;
    }
  }
}

async function attempt(action) {
  byId("problem").textContent = "";
  await action().catch((error) => {
    if (error.name !== "AbortError") byId("problem").textContent = error.message;
  });
}

function onSubmit(id, action) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(action);
  });
}

onSubmit("ask", ask);
onSubmit("unlock", () => {
  sessionStorage.setItem("key", byId("key").value.trim());
  return listModels();
});
question.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  attempt(ask);
});
byId("stop").addEventListener("click", () => underWay?.abort());
byId("clear").addEventListener("click", () => {
  underWay?.abort();
  messages = [];
  log.replaceChildren();
  question.focus();
});
attempt(listModels);
