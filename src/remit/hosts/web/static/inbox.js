// Keeps the inbox current, and moves nothing: a new card goes at the end, and one that is decided
// keeps its place, its size and whatever was typed in it.

const POLL_MS = 2000;
const ARMING_MS = 1000;
const cards = document.getElementById("cards");
const count = document.getElementById("count");
const clear = document.getElementById("clear");
const later = document.getElementById("later");

const waiting = () => [...cards.querySelectorAll('.card[data-state="waiting"]')];
const parse = (html) => new DOMParser().parseFromString(html, "text/html");

async function get(address) {
  const response = await fetch(address, { signal: AbortSignal.timeout(30_000) });
  if (!response.ok && response.status !== 404) throw new Error(response.statusText);
  return response;
}

// It is null if the card's case was forgotten.
async function fetchCard(address) {
  return parse(await (await get(`${address}&brief=1`)).text()).querySelector(".card");
}

function settle(card, fresh) {
  if (fresh?.dataset.state === "waiting" || card.dataset.state !== "waiting") return;
  card.dataset.state = fresh?.dataset.state ?? "void";
  const tag = card.querySelector(".badge .tag");
  tag.className = fresh?.querySelector(".badge .tag").className ?? "tag calm";
  tag.textContent = card.dataset.state;
  const buttons = card.querySelector(".buttons");
  if (buttons) {
    const focused = buttons.contains(document.activeElement);
    card.querySelector("textarea").readOnly = true;
    buttons.replaceChildren(fresh?.querySelector(".verdict") ?? "It no longer waits");
    buttons.tabIndex = -1;
    if (focused) buttons.focus({ preventScroll: true });
  }
  clear.classList.remove("unoffered");
}

async function add(address) {
  const card = await fetchCard(address);
  if (card?.dataset.state !== "waiting" || card.dataset.address !== address) return;
  // Whatever was there a moment ago, a click that is on its way must not land on this.
  card.inert = true;
  cards.append(card);
  setTimeout(() => (card.inert = false), ARMING_MS);
}

async function update() {
  const news = await (await get(cards.dataset.news)).json();
  const shown = waiting();
  for (const card of shown.filter((one) => !news.cards.includes(one.dataset.address))) {
    settle(card, await fetchCard(card.dataset.address));
  }
  for (const address of news.cards) {
    const known = shown.some((card) => card.dataset.address === address);
    if (!known && !later.matches("[href]:hover")) await add(address);
  }
  for (const time of cards.querySelectorAll("time.age")) {
    const text = news.times[time.dateTime];
    if (text && text !== time.textContent) time.textContent = text;
  }
  if (news.later) later.href = news.later;
  else later.removeAttribute("href");
  document.title = `${news.total === "0" ? "" : `(${news.total}) `}Inbox · Remit`;
  return `${news.total} waiting, oldest first`;
}

async function keepCurrent() {
  let text = null;
  try {
    text = await update();
  } catch {
    // The line below says so, and the next poll tries again.
  }
  count.classList.toggle("problem", text === null);
  text ??= "Not updating: the server does not answer";
  if (count.textContent !== text) count.textContent = text;
  setTimeout(keepCurrent, document.hidden ? 5 * POLL_MS : POLL_MS);
}

// It lies over the card, so that nothing below moves.
function complain(form, text) {
  const note = Object.assign(document.createElement("p"), { className: "problem over", role: "alert" });
  note.textContent = text;
  form.append(note);
}

// Deciding in place keeps the other cards where they are, with their reasons.
cards.addEventListener("submit", async (event) => {
  event.preventDefault();
  const form = event.target;
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  form.querySelector(".over")?.remove();
  try {
    const body = new URLSearchParams(new FormData(form, event.submitter));
    const response = await fetch(form.action, { method: "POST", body });
    const page = parse(await response.text());
    const fresh = page.querySelector(".card");
    if (fresh) settle(form.closest(".card"), fresh);
    // With no card, it may be a proxy's sign-in page.
    const problem = page.querySelector(".problem")?.textContent;
    if (!response.ok || !fresh) complain(form, problem ?? "Nothing was recorded. Load the page again.");
  } catch {
    complain(form, "The server did not answer. It is safe to try again.");
  }
  form.ariaBusy = null;
});

clear.addEventListener("click", () => {
  cards.querySelectorAll('.card:not([data-state="waiting"])').forEach((card) => card.remove());
  clear.classList.add("unoffered");
});

setTimeout(keepCurrent, POLL_MS);
