// The plot shows how much of its timeout each of the latest calls took, on a log scale.
import { duration, tone } from "./dom.js";

const maxPoints = 300;
const fastest = 0.1; // ms
const left = 48;
const margin = 10;

export function plot(canvas, all, selected, onSelect) {
  const calls = all.slice(-maxPoints);
  canvas.hidden = !calls.length;
  const { clientWidth: width, clientHeight: height } = canvas;
  if (!width) return;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const style = getComputedStyle(canvas);
  const colour = (name) => style.getPropertyValue("--" + name);
  const timeouts = [...new Set(calls.map((call) => call.timing.timeoutMs).filter(Boolean))];
  const slowest = Math.max(1000, ...timeouts);
  const y = (ms) => height - margin - ((height - 2 * margin) * Math.log(Math.min(Math.max(ms, fastest), slowest) / fastest)) / Math.log(slowest / fastest);
  const step = (width - left - margin) / Math.max(calls.length, 12);
  const x = (index) => left + (index + 0.5) * step;

  pen.font = "10px system-ui, sans-serif";
  pen.textBaseline = "middle";
  pen.textAlign = "right";
  const rule = (ms, label, stroke, text) => {
    pen.strokeStyle = stroke;
    pen.beginPath();
    pen.moveTo(left, Math.round(y(ms)) + 0.5);
    pen.lineTo(width - margin, Math.round(y(ms)) + 0.5);
    pen.stroke();
    pen.fillStyle = text;
    pen.fillText(label, left - 6, y(ms));
  };
  for (const ms of [1, 100]) rule(ms, ms + " ms", colour("line"), colour("quiet"));
  pen.setLineDash([4, 3]);
  for (const ms of timeouts) rule(ms, ms === slowest ? duration(ms) : "", colour("failed"), colour("failed"));
  pen.setLineDash([]);
  if (timeouts.length) pen.fillText("timeout", width - margin, y(Math.max(...timeouts)) + 8);

  calls.forEach((call, index) => {
    const { webhookMs, heldMs = 0, linkMs = 0 } = call.timing;
    pen.fillStyle = colour(tone(call.verdict) || "quiet");
    pen.beginPath();
    pen.arc(x(index), y(webhookMs + heldMs + linkMs), call === selected ? 5 : 2.5, 0, 2 * Math.PI);
    pen.fill();
  });
  canvas.onclick = (event) => {
    const call = calls[Math.floor((event.offsetX - left) / step)];
    if (call) onSelect(call);
  };
}
