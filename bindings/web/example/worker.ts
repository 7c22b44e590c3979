// frit computes on the thread that calls it, so the page leaves it to this worker.
import { Model, load } from "./node_modules/frit-web/dist/index.js";

/** Without a file, it is for the model that answered last. */
export type Question = { file: File | undefined; texts: string[] };
export type Answer = { vectors: Float32Array[]; milliseconds: number } | { error: string };

let model: Model;

async function embed({ file, texts }: Question): Promise<Answer> {
  await load();
  if (file) {
    model?.close();
    model = await Model.fromBytes(await file.arrayBuffer());
  }
  const start = performance.now();
  const matrix = await model.embed(texts);
  const [values, width] = [matrix.toArray("f32"), matrix.shape[1]];
  matrix.close();
  const vectors = texts.map((_, row) => values.slice(row * width, (row + 1) * width));
  return { vectors, milliseconds: performance.now() - start };
}

onmessage = async ({ data }: MessageEvent<Question>) => {
  postMessage(await embed(data).catch((error: Error): Answer => ({ error: error.message })));
};
