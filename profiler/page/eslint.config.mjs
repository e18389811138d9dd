import js from "@eslint/js";

export default [
  js.configs.recommended,
  {
    files: ["*.js"],
    // The files are joined into one script. tsc sees them together, so it finds the undefined names.
    languageOptions: { sourceType: "script" },
    rules: {
      "no-undef": "off",
      "no-unused-vars": ["error", { vars: "local" }],
      eqeqeq: "error",
      "prefer-const": "error",
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
          property,
          message: "Tags and labels are the user's text; build elements with html().",
        })),
      ],
    },
  },
];
