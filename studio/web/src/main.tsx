import "@xyflow/react/dist/style.css";
import "uplot/dist/uPlot.min.css";
import "./styles/base.css";
import "./styles/panels.css";
import "./styles/canvas.css";
import "./styles/views.css";
import "./styles/optimize.css";
import { createRoot } from "react-dom/client";
import { App } from "./App";
import { connect } from "./connection";
import { startTheme } from "./theme";

startTheme();
connect();
const root = document.getElementById("root");
if (root) createRoot(root).render(<App />);
