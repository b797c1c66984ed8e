import { isDark } from "../lib/theme.js";

const LIGHT = {
  surface: "#ffffff",
  text: "#181c27",
  muted: "#5b6475",
  faint: "#a9b1c1",
  grid: "#eceef3",
  accent: "#4459e0",
  deep: "#3447c4",
  best: "#d9730d",
  running: "#0f9d76",
  bad: "#cf3341",
  series: ["#4459e0", "#d9730d", "#0f9d76", "#c23a94", "#1c9bc9", "#8a56d6", "#8c8a14", "#cf3341"],
  ramp: ["#dde2ec", "#c6d0e8", "#a7b8ea", "#8499ea", "#5f76e4", "#3447c4"],
};
const DARK = {
  surface: "#181c25",
  text: "#e7eaf1",
  muted: "#9aa3b5",
  faint: "#5a6478",
  grid: "#252b38",
  accent: "#8b9cff",
  deep: "#4f63e8",
  best: "#f5a54a",
  running: "#3ecfa2",
  bad: "#ff7b86",
  series: ["#8b9cff", "#f5a54a", "#3ecfa2", "#f07cc6", "#55c7f0", "#b995f7", "#cfcb4a", "#ff7b86"],
  ramp: ["#2a3140", "#333e5c", "#3f4f85", "#5366b5", "#7488ea", "#a9b7ff"],
};

export const palette = () => (isDark() ? DARK : LIGHT);
