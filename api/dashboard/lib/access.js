// What the server offers to this browser's token.

import { get } from "./api.js";

export const access = { role: "write", model_formats: [] };

export const isReadOnly = () => access.role === "read";

export async function loadAccess() {
  Object.assign(access, await get("access"));
}
