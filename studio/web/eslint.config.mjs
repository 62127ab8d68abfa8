import hooks from "eslint-plugin-react-hooks";
import typescript from "typescript-eslint";

const asText = "Users' data is always rendered as text.";

export default typescript.config(
  { ignores: ["test-results", "playwright-report"] },
  { files: ["src/**/*.{ts,tsx}", "e2e/**/*.ts"], extends: [typescript.configs.strict] },
  {
    files: ["src/**/*.{ts,tsx}"],
    plugins: { "react-hooks": hooks },
    rules: {
      "react-hooks/rules-of-hooks": "error",
      "react-hooks/exhaustive-deps": "error",
      "no-restricted-syntax": [
        "error",
        { selector: "JSXAttribute[name.name='dangerouslySetInnerHTML']", message: asText },
        { selector: "MemberExpression[property.name=/^(inner|outer|insertAdjacent)HTML$/]", message: asText },
      ],
    },
  },
);
