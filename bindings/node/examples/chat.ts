// `chat.js CHAT EMBED` asks one model a question, and has another embed two texts.
import { Model } from "frit";

import { show } from "./layer.js";

const [chatFile, embedFile] = process.argv.slice(2);
const question = "What is the capital of France?";
const options = { temperature: 0, maxTokens: 8 };

using model = await Model.create(chatFile);
console.log("reply:", await model.chat(question, options));
process.stdout.write("stream: ");
for await (const piece of await model.streamChat(question, options)) process.stdout.write(piece);
console.log();

using embedder = await Model.create(embedFile);
const vectors = await embedder.embed(["A cat sleeps.", "A kitten naps."]);
console.log("shape:", vectors.shape.join(" "));
show("vector", vectors.toArray("f32").subarray(0, 4));
