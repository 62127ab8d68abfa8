// Light or dark: the system's choice, until the user makes one.

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const root = document.documentElement.dataset;

function followSystem() {
  root.theme = prefersDark.matches ? "dark" : "light";
}

export function startTheme() {
  followSystem();
  prefersDark.addEventListener("change", followSystem);
}

export function toggleTheme() {
  prefersDark.removeEventListener("change", followSystem);
  root.theme = root.theme === "dark" ? "light" : "dark";
}
