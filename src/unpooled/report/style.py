"""The style sheet of every report, for the screen and for A4."""

STYLE = """
body { font: 16px/1.5 Charter, Georgia, "DejaVu Serif", serif; color: #1c2430 }
body { max-width: 52rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1, h2, h3, dl, figure, table, .note { font-family: system-ui, sans-serif }
h1 { font-size: 1.7rem; line-height: 1.25 }
h2 { font-size: 1.25rem; margin-top: 2.2rem; border-bottom: 1px solid #d5d9df }
h3 { font-size: 1.05rem; margin: 1.8rem 0 .4rem }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .1rem 1.2rem; font-size: .88rem }
dt { color: #566070 } dd { margin: 0 }
figure { margin: 1.5rem 0 } figcaption { font-size: .92rem; margin-bottom: .4rem }
svg { display: block; width: 100%; height: auto }
.note { color: #566070; font-size: .8rem; margin: .4rem 0 }
.caveat { border-left: 4px solid #c2570c; background: #fdf3ea; padding: .5rem .9rem }

.wide { overflow-x: auto } .wide + .wide { margin-top: .8rem }
table { border-collapse: collapse; min-width: 60%; overflow-wrap: normal }
table { font-size: .85rem; font-variant-numeric: tabular-nums; border-block: 1.5px solid #1c2430 }
th, td { padding: .2rem .5rem; text-align: right; vertical-align: top }
th { border-bottom: 1px solid #1c2430; vertical-align: bottom }
td { white-space: nowrap; border-top: 1px solid #eceef1 }
.text { text-align: left } td.text { white-space: pre } td.wraps { white-space: pre-wrap }
.breaks { overflow-wrap: anywhere }

.flows { display: flex; flex-wrap: wrap; gap: 1.2rem 2rem; font-size: .85rem }
.flow { flex: 1 1 40%; min-width: 16rem; max-width: 28rem }
.flow ul { margin: 0; padding-left: 1.2rem }
.box { border: 1px solid #1c2430; padding: .35rem .7rem }
.stem { position: relative; margin-left: 1.5rem; padding: .9rem 0; border-left: 1px solid }
.stem::after { content: ""; position: absolute; left: -5.5px; bottom: 0 }
.stem::after { border: 5px solid transparent; border-top: 8px solid; border-bottom: 0 }
.stem .box { position: relative; margin-left: 1.5rem }
.stem .box::before { content: ""; position: absolute; top: 50%; right: 100%; width: 1.5rem }
.stem .box::before { border-top: 1px solid }

@page { size: A4; margin: 18mm 17mm }
@page { @bottom-center { content: counter(page); font: 8pt sans-serif } }
@media print {
  html { font-size: 10pt } body { font-size: 1rem; max-width: none; margin: 0; padding: 0 2px }
  h2, h3, figcaption, .lead { break-after: avoid } figure .note { break-before: avoid }
  figure, dl, tr, svg, .flow, .caveat { break-inside: avoid }
  figure.long, figure:has(svg + svg), figure:has(.flow:nth-child(5)) { break-inside: auto }
  svg { max-height: 215mm } .wide { overflow: visible } .appendix { break-before: page }
}
"""
