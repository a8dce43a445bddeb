"""The look of what flownb shows. Colours are mixed from the text's own, so that they suit any theme."""

from __future__ import annotations

from flownb.display.html import NO_MATH, Html, div, escape, span

# A status has a sign as well as a colour.
SIGNS = {
    "ok": "✓",
    "skipped": "↷",
    "fallback": "↩",
    "failed": "✗",
    "pinned": "◆",
    "waiting": "…",
    "running": "●",
    "stale": "↻",
    "orphaned": "⊘",
}

CSS = """
.fnb{--line:color-mix(in srgb,currentColor 14%,transparent);--wash:color-mix(in srgb,currentColor 5%,transparent);
--faint:color-mix(in srgb,currentColor 68%,transparent);
--mono:var(--jp-code-font-family,ui-monospace,monospace);font-size:13px;line-height:1.45;max-width:1100px}
.fnb .fnb-dim{opacity:.68;font-size:12px}
.fnb .fnb-name{font-family:var(--mono);font-weight:600}
.fnb .fnb-head{display:flex;flex-wrap:wrap;gap:2px 10px;align-items:baseline;margin:2px 0 4px}
.fnb .fnb-title{font-weight:600}.fnb>.fnb-title{margin-top:8px}
.fnb .fnb-alert{margin:6px 0;padding:4px 8px;border-left:3px solid #d9822b;background:rgb(217 130 43/12%)}
.fnb .fnb-why{font-size:12px;overflow-wrap:anywhere}
.fnb .fnb-lines{font:12.5px/1.6 var(--mono)}
.fnb .fnb-prose{font:13px/1.55 var(--jp-content-font-family,sans-serif)}
.fnb.fnb pre.fnb-text{min-width:0;margin:0;padding:0;white-space:pre-wrap;overflow-wrap:anywhere;word-break:normal;
font:inherit;color:inherit;background:none}
.fnb .fnb-leaf{display:flex;gap:12px;align-items:baseline}
.fnb .fnb-key{flex:none;color:var(--faint);overflow-wrap:anywhere}
.fnb .fnb-tree,.fnb .fnb-tree details>div{display:grid;grid-template-columns:fit-content(40%) minmax(0,1fr)}
.fnb .fnb-tree :is(details,.fnb-leaf,.fnb-text:only-child){grid-column:1/-1}
.fnb .fnb-tree .fnb-leaf{display:grid;grid-template-columns:subgrid;gap:16px}
.fnb .fnb-boxed,.fnb.fnb .fnb-calls :not(.fnb-dim)>.fnb-text{flex:1;padding:5px 10px;border-radius:5px;
background:var(--wash)}
.fnb.fnb .fnb-calls .fnb-reply>.fnb-text{background:rgb(59 130 246/11%)}
.fnb .fnb-calls .fnb-leaf{margin:4px 0}.fnb .fnb-calls .fnb-key{width:66px;font-size:12px}
.fnb .fnb-scroll{overflow-x:auto}
.fnb.fnb table{margin:0;border:0;border-collapse:collapse;table-layout:auto;font-size:12.5px;color:inherit}
.fnb.fnb table tr,.fnb.fnb table tbody tr:hover{background:none;border:0}
.fnb.fnb table :is(th,td){padding:3px 14px 3px 0;max-width:none;text-align:left;vertical-align:baseline;border:0;
border-top:1px solid var(--line)}
.fnb.fnb table thead{border:0}
.fnb.fnb table thead th{border:0;font-size:11.5px;font-weight:500;opacity:.68;white-space:nowrap}
.fnb .fnb-line{text-align:left}
.fnb.fnb table.fnb-frame{font-family:var(--mono)}
.fnb.fnb table.fnb-frame td:first-child{opacity:.68;white-space:nowrap}
.fnb.fnb table.fnb-trail{width:100%;margin-top:8px}.fnb.fnb table.fnb-trail td{white-space:nowrap}
.fnb.fnb table.fnb-trail td.fnb-c-value{width:100%;min-width:8em;white-space:normal;overflow-wrap:anywhere}
.fnb.fnb table :is(th,td):is(.fnb-c-tokens,.fnb-c-cost,.fnb-c-time,.fnb-c-row){text-align:right;
font-variant-numeric:tabular-nums}
.fnb td:is(.fnb-c-type,.fnb-c-provider,.fnb-c-time,.fnb-c-row){color:var(--faint)}
.fnb.fnb table tbody tr:has(.fnb-current){background:var(--wash)}
.fnb.fnb table.fnb-trail :is(th,td):first-child{padding-left:6px}
.fnb .fnb-examples+*{margin-top:10px;padding-top:8px;border-top:1px solid var(--line)}
.fnb.fnb table.fnb-marks{margin:2px 0 4px}.fnb .fnb-marks .fnb-c-was{color:var(--faint)}
.fnb :is(del,ins){padding:1px 2px;border-radius:3px}.fnb del{margin-right:3px;background:rgb(239 68 68/18%)}
.fnb ins{background:rgb(22 163 74/20%);text-decoration:none}
.fnb .fnb-old{opacity:.55}
.fnb summary{cursor:pointer;display:list-item}.fnb summary::marker{color:var(--faint);font-size:10px}
.fnb summary .fnb-dim{margin-left:10px}.fnb>details{margin:4px 0}.fnb details>div{padding-left:14px}
.fnb .fnb-ok{color:color-mix(in srgb,#16a34a 78%,currentColor)}
.fnb :is(.fnb-stale,.fnb-fallback){color:color-mix(in srgb,#d97706 80%,currentColor)}
.fnb :is(.fnb-failed,.fnb-orphaned){color:color-mix(in srgb,#ef4444 80%,currentColor)}
.fnb :is(.fnb-pinned,.fnb-waiting,.fnb-running){color:color-mix(in srgb,#3b82f6 80%,currentColor)}
.fnb .fnb-skipped{opacity:.68}
.fnb .fnb-transcript{display:flex;flex-direction:column;gap:5px;max-width:640px;margin:6px 0 8px}
.fnb .fnb-transcript>div{max-width:85%;align-self:flex-start;white-space:pre-wrap;overflow-wrap:anywhere}
.fnb .fnb-transcript>:is(.fnb-person,.fnb-model){padding:5px 11px;border-radius:12px;background:var(--line)}
.fnb .fnb-transcript>.fnb-speaker{display:none}
.fnb .fnb-transcript>.fnb-person{align-self:flex-end;background:color-mix(in srgb,#3b82f6 26%,transparent)}
.fnb .fnb-transcript>.fnb-model:empty::after{content:"…"}
.fnb .fnb-transcript>.fnb-tool{padding-left:8px;border-left:2px solid var(--line);font:11.5px var(--mono);opacity:.75}
.fnb .fnb-transcript>.fnb-mark{align-self:center;font-size:11.5px;opacity:.68}
""".replace("\n", "")


def styled(*parts: str) -> str:
    """Each output carries the style itself, since any other may be cleared or left out of a copy."""
    return f'<style>{CSS}</style><div class="fnb {NO_MATH}">{escape(*parts)}</div>'


def badge(status: str, words: str = "", classes: str = "") -> Html:
    return span(f"{status} {classes}", f"{SIGNS[status]}\N{NO-BREAK SPACE}{words or status}")


def heading(name: str, *parts: str) -> Html:
    return div("head", span("name", name), *parts)
