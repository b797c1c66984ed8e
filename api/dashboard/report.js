import { startShell } from "./lib/shell.js";
import { searchPage } from "./search/page.js";

startShell({ pageAt: ([, , ...rest]) => searchPage(document.body.dataset.search, ...rest) });
