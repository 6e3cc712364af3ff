// The explorer as a page of its own.
import { mount } from "./viewer.js";

const page = document.getElementById("explorer");
const explorer = mount(page);
explorer.setTheme(page.dataset.theme);
explorer.update(document.getElementById("runs").textContent);
explorer.focus();
