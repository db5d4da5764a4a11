// A user's hands, for the browser tests. Each action draws at once, as the next frame would.

function point(Event, name, x, y, more) {
  const { left, top } = canvas.getBoundingClientRect();
  canvas.dispatchEvent(new Event(name, { clientX: left + x, clientY: top + y, bubbles: true, ...more }));
  draw();
}

const wheel = (x, y, deltaY) => point(WheelEvent, "wheel", x, y, { deltaY });
const click = (x, y) => ["pointerdown", "pointerup"].forEach((name) => point(PointerEvent, name, x, y));
const text = (id) => document.getElementById(id).textContent;

function type(words) {
  Object.assign(document.getElementById("filter"), { value: words }).dispatchEvent(new Event("input"));
  draw();
}

// How many pixels are not grey.
function inked() {
  const { data } = pen.getImageData(0, 0, canvas.width, canvas.height);
  return data.filter((red, index) => index % 4 === 0 && Math.abs(red - data[index + 2]) > 20).length;
}

let answer;
try {
  answer = (() => {
    /* actions */
  })();
} catch (error) {
  answer = error.stack;
}
const textContent = JSON.stringify(answer).replaceAll("<", "\\u003c");
document.body.append(Object.assign(document.createElement("script"), { id: "answer", type: "text/plain", textContent }));
