import js from "@eslint/js";
import typescript from "typescript-eslint";

export default [
  { ignores: ["**/dist", "**/api.ts"] },
  js.configs.recommended,
  ...typescript.configs.strict,
  { files: ["**/*.mjs"], rules: { "no-undef": "off" } },
];
