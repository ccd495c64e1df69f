// Describes elements, and brings the page in line with a description. Elements that stay are kept,
// so a live update leaves focus, selection and typing alone. Strings only ever become text.

const described = new WeakMap();

/** `h("a.button", {href}, "text", ...)`. Children may be nested arrays; null and false are left out. */
export function h(selector, props, ...children) {
  return { selector, props: props ?? {}, children };
}

export function render(parent, ...children) {
  const focused = document.activeElement;
  const kept = new Map([...parent.childNodes].map((node) => [described.get(node)?.key, node]));
  const wanted = keyed(children).map(([key, child]) => [kept.get(key) ?? create(child), key, child]);
  const staying = new Set(wanted.map(([node]) => node));
  for (const node of [...parent.childNodes]) if (!staying.has(node)) node.remove();
  let next = parent.firstChild;
  for (const [node, key, child] of wanted) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    update(node, key, child);
  }
  // Moving an element takes its focus away.
  if (focused !== document.activeElement) focused?.focus({ preventScroll: true });
}

/** A child is known by its `key`, or else by its place among the siblings of its kind. */
function keyed(children) {
  const seen = new Map();
  const present = children.flat(Infinity).filter((child) => child != null && child !== false);
  return present.map((child) => {
    const kind = `${child.selector} ${child.props?.key}`;
    seen.set(kind, (seen.get(kind) ?? 0) + 1);
    return [`${seen.get(kind)} ${kind}`, child];
  });
}

function create({ selector }) {
  if (!selector) return document.createTextNode("");
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  return element;
}

function update(node, key, child) {
  const before = described.get(node)?.props ?? {};
  described.set(node, { key, props: child.props });
  if (!child.selector) {
    if (node.data !== String(child)) node.data = child;
    return;
  }
  for (const name of Object.keys({ ...before, ...child.props })) {
    if (before[name] !== child.props[name]) assign(node, name, child.props[name]);
  }
  if (child.props.draw) child.props.draw(node); // It has content of its own making.
  else render(node, child.children);
}

function assign(element, name, value) {
  if (name === "key" || name === "draw") return;
  if (name.startsWith("on")) element[name] = value;
  else if (name.startsWith("--")) element.style.setProperty(name, value ?? "");
  else if (value == null || value === false) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? "" : value);
}
