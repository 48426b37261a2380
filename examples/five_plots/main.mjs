// Forks a warm interpreter five ways, plots a random walk in each, and keeps the one that ends highest.
//
// Usage: node main.mjs TEMPLATE
//
// The template needs ipykernel, NumPy and Matplotlib. Each plot is saved here.
import { writeFile } from "node:fs/promises";
import { Client } from "vmfork-sandbox";

const WARM_UP =
  "import numpy, matplotlib.pyplot as plt; rng = numpy.random.default_rng()";
const WALK =
  "walk = rng.normal(size=200).cumsum(); plt.plot(walk); plt.show(); float(walk[-1])";

async function python(box, code) {
  const result = await box.runPython(code);
  if (result.exit_code) throw new Error(result.stderr);
  return result;
}

async function walk(box) {
  const { values, text } = await python(box, WALK);
  await writeFile(`${box.id}.png`, values[0].png, "base64");
  return { box, height: Number(text) };
}

const client = new Client();
const parent = await client.create(process.argv[2]);
await python(parent, WARM_UP);
const children = await parent.forkMany(5);
await parent.destroy();

const walks = await Promise.all(children.map(walk));
const [best, ...others] = walks.sort((a, b) => b.height - a.height);
await Promise.all(others.map(({ box }) => box.destroy()));
console.log(best.box.id, best.height);
client.close();
