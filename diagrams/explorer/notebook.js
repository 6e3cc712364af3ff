// The theme of the notebook that a widget is in.

/** JupyterLab, VS Code and Colab each report their theme in a different way. */
function themeOfPage() {
  const { jpThemeLight, vscodeThemeKind } = document.body.dataset;
  if (jpThemeLight) return jpThemeLight === "true" ? "light" : "dark";
  if (vscodeThemeKind) return vscodeThemeKind.includes("light") ? "light" : "dark";
  return document.documentElement.getAttribute("theme");
}

/** Give `apply` the theme now and whenever it changes. Returns a function that stops this. */
export function followTheme(apply) {
  const themes = new MutationObserver(() => apply(themeOfPage()));
  themes.observe(document.body, { attributeFilter: ["data-jp-theme-light", "data-vscode-theme-kind"] });
  apply(themeOfPage());
  return () => themes.disconnect();
}
