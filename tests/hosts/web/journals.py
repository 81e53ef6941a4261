"""Agents whose runs fill a journal with everything that a page can show."""

from remit import Agent, Child, Context, RateCard, Rule, Rulebook, tool
from remit.ports import Tokens
from remit.rules import Kind, claim, fresh, result
from remit.testing import ScriptedProvider, call, turn

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>\"'></textarea>{{7*7}}"
UNSEEN = "a\u202eb\u200bc\x1bd"


def rates(folder):
    (path := folder / "rates.json").write_text(
        '{"source": "test", "as_of": "2026-01-01", "models": {"scripted": {"input_usd_per_mtok": 3,'
        '"cached_input_usd_per_mtok": 1, "output_usd_per_mtok": 15}}}'
    )
    return RateCard.load(path)


def metered(*items):
    """A model whose turns use more tokens as its history grows."""
    usage = (Tokens(900 + 350 * n, 60 + 45 * (n % 3), 0) for n in range(len(items)))
    return ScriptedProvider(turn(item, usage=next(usage)) for item in items)


def editor(preview="Nothing changes.", *, returns="Saved.", rule=None, **arguments):
    """It asks to save a text, with this preview."""

    @tool
    def save(text: str = "") -> str:
        """Save a text."""
        return returns

    save.previewer(lambda: preview)
    rules = Rulebook({"save": Rule(needs="files.write", **rule or {})})
    return Agent(
        "editor", model=metered(call("save", **arguments), "Done."), tools=[save], rules=rules
    )


def lead(shop):
    """Its child looks an order up and asks to refund it, after a refusal."""
    script = call("refund", cents=500), call("lookup"), call("refund", cents=500), "I refunded it."
    clerk = Agent("clerk", model=metered(*script), tools=["lookup", "refund"])
    return Agent(
        "lead",
        model=metered(call("clerk", task="Refund the lamp."), "The lamp is refunded."),
        tools=[shop.lookup, shop.refund, Child(clerk, "Handles refunds.")],
        rules=Rulebook(
            {
                "lookup": Rule(proves={"eligible": result("refundable").eq(True)}),
                "refund": Rule(when=claim("refundable"), needs="payments.refund", once=True),
            },
            claims={"refundable": fresh("eligible")},
        ),
    )


def reviewed(shop):
    """It waits for a review from outside."""
    rules = Rulebook({"note": Rule(when=fresh("review"))}, evidence={"review": Kind()})
    return Agent("notes", model=metered(call("note"), "Noted."), tools=[shop.note], rules=rules)


def hostile(text, name):
    """`text` is in all that a model or a tool can write, and `name` in all that a host names."""

    @tool(effect="read")
    def look(note: str) -> dict:
        """Look."""
        return {"ok": True, "kept": text, text: text}

    @tool
    def act(ctx: Context, data: dict[str, str]) -> str:
        """Act."""
        raise RuntimeError(text)

    act.previewer(lambda: f"{text}\n--- a/{text}\n+++ b/x\n@@ -1 +1 @@ {text}\n-{text}\n+{text}\n")
    script = [
        [text, call(text, note=text), call("look", note=text)],
        call("act", data={text: text}),
    ]
    return Agent(
        "hostile",
        model=ScriptedProvider([*script, text], model=name),
        tools=[look, act],
        rules=Rulebook(
            {
                "look": Rule(proves={"seen": result("ok").eq(True)}),
                "act": Rule(when=fresh("seen").because(text), needs="act"),
            },
            evidence={"seen": Kind(keeps=["kept"]), "review": Kind()},
            inputs={"kind": [name]},
        ),
    )


async def ask(runtime, agent, case="order-17", **options):
    """Return the approval that a new run stops for."""
    options = {"principal": "support"} | options
    return (await runtime.run(agent, "It arrived broken.", case=case, **options)).pending[0]


def added(lines):
    """A diff that adds this many lines."""
    body = "".join(f"+line {number} of the new file\n" for number in range(1, lines + 1))
    return f"--- /dev/null\n+++ b/notes.txt\n@@ -0,0 +1,{lines} @@\n{body}"
