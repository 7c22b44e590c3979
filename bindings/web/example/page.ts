import type { Answer, Question } from "./worker.js";

const [picker, box] = [document.querySelector("input")!, document.querySelector("textarea")!];
const [button, results] = [document.querySelector("button")!, document.querySelector("main")!];
const [progress, problem] = [document.querySelector("[role=status]")!, document.querySelector("[role=alert]")!];

const worker = new Worker("worker.js", { type: "module" });
worker.onerror = () => (problem.textContent = "The worker did not start. Is frit-web installed beside this page?");
let opened: File | undefined;

function ask(question: Question): Promise<Answer> {
  worker.postMessage(question);
  return new Promise((resolve) => (worker.onmessage = ({ data }) => resolve(data)));
}

function cosine(a: Float32Array, b: Float32Array): number {
  return a.reduce((sum, value, index) => sum + value * b[index], 0) / (Math.hypot(...a) * Math.hypot(...b));
}

function element(tag: string, ...children: (Node | string)[]): HTMLElement {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

document.querySelector("form")!.onsubmit = async (event) => {
  event.preventDefault();
  const [file, texts] = [picker.files![0], box.value.split("\n").filter((line) => line.trim())];
  [button.disabled, progress.textContent, problem.textContent] = [true, "Working…", ""];
  results.replaceChildren();

  const answer = await ask({ file: file === opened ? undefined : file, texts });
  button.disabled = false;
  if ("error" in answer) {
    [opened, progress.textContent, problem.textContent] = [undefined, "", answer.error];
    return;
  }
  opened = file;
  progress.textContent = `Embedded in ${answer.milliseconds.toFixed(0)} ms.`;
  for (const [row, vector] of answer.vectors.entries()) {
    const summary = element("summary", `${cosine(answer.vectors[0], vector).toFixed(3)} ${texts[row]}`);
    results.append(element("details", summary, element("code", vector.join(" "))));
  }
};
