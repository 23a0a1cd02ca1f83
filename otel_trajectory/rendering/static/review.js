// Reviewing works without this. It adds keys, labels that leave the page where it is, and a draft of the note.
"use strict";
{
  const RELABELLED = ["identity", "outcome", "findings", "label-menu", "review"];
  const byId = (id) => document.getElementById(id);
  const run = byId("review").elements.run.value;
  const queue = byId("review").elements.queue?.value;
  let isSending = false;

  // The bar's own input holds the mark, since the step may be on another page or be redrawn.
  function mark(step, number) {
    Object.assign(byId("marked"), { value: step, checked: true }).dataset.number = number;
    for (const input of document.querySelectorAll(".went-wrong input")) input.checked ||= input.value === step;
    byId("unmark").hidden = !step;
    byId("unmark").firstElementChild.textContent = number;
  }

  function keepDraft() {
    const { value: step, dataset } = byId("marked");
    sessionStorage.draft = JSON.stringify({ run, note: byId("note").value, step, number: dataset.number });
    byId("review").classList.add("open");
  }

  async function sendInPlace(form, button) {
    const response = await fetch("/label", { method: "POST", body: new URLSearchParams(new FormData(form, button)) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (response.status === 401) throw new Error("You are signed out. Reload the page to sign in.");
    if (!response.ok) throw new Error(page.querySelector("main").innerText);
    const isReview = form === byId("review");
    if (isReview) sessionStorage.removeItem("draft");
    for (const id of RELABELLED) if (isReview || id !== "review") byId(id).replaceWith(page.getElementById(id));
    for (const step of page.querySelectorAll(".step")) {
      const [shown, fresh] = [byId(step.id)?.querySelector("header"), step.querySelector("header")];
      if (shown && shown.textContent !== fresh.textContent) shown.replaceWith(fresh); // it has other tags
    }
    mark(byId("marked").value, byId("marked").dataset.number);
  }

  document.addEventListener("submit", async (event) => {
    const form = event.target;
    if (form.getAttribute("action") !== "/label") return;
    if (isSending) return event.preventDefault();
    isSending = true;
    if (queue && form === byId("review")) return; // on to the next run
    event.preventDefault();
    try {
      await sendInPlace(form, event.submitter);
    } catch (error) {
      const alert = byId("review").querySelector(".alert");
      Object.assign(alert, { textContent: `Not saved. ${error.message}`, hidden: false });
      byId("review").classList.add("open");
    }
    isSending = false;
  });
  addEventListener("pageshow", () => (isSending = false));

  document.addEventListener("input", ({ target }) => {
    if (target.matches(".went-wrong input")) mark(target.value, target.dataset.number);
    if (target.matches(".went-wrong input, #note")) keepDraft();
  });

  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href]:not([data-leaves])");
    if (event.target.closest("#back")) history.back();
    if (event.target.closest("#unmark")) {
      mark("", "");
      keepDraft();
    }
    if (link?.hash === "#note") {
      event.preventDefault();
      link.closest(".menu").open = false;
      byId("review").classList.add("open");
      byId("note").focus({ preventScroll: true });
    } else if (queue && link) {
      const address = new URL(link.getAttribute("href"), location);
      if (address.pathname === location.pathname && !address.searchParams.has("queue")) {
        address.searchParams.set("queue", queue); // another page of this run's steps
        link.setAttribute("href", address);
      }
    }
  });

  // First, so that what is typed in the note reaches no other handler as a command.
  addEventListener(
    "keydown",
    (event) => {
      if (event.target === byId("note")) {
        event.stopPropagation();
        if (event.isComposing || !(event.key === "Escape" || (event.key === "Enter" && !event.shiftKey))) return;
        event.preventDefault();
        return event.target.blur();
      }
      const isTyping = event.target.matches("input:not([type=checkbox], [type=radio]), select");
      if (isTyping || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
      if (event.key === "x") {
        const input = event.target.closest(".step")?.querySelector(".went-wrong input");
        return (input?.checked ? byId("unmark") : input)?.click();
      }
      const control = byId("review").querySelector(`[aria-keyshortcuts="${CSS.escape(event.key)}"]`);
      if (!control?.checkVisibility()) return;
      event.preventDefault();
      control === byId("note") ? control.focus({ preventScroll: true }) : control.click();
    },
    true,
  );

  if (byId("note")) {
    const draft = JSON.parse(sessionStorage.draft ?? "{}");
    if (draft.run === run) {
      byId("note").value = draft.note;
      byId("review").classList.add("open");
    }
    const { step, number } = draft.run === run ? draft : { step: byId("marked").value, ...byId("marked").dataset };
    mark(step, number);
  }
}
