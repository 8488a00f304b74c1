package overload

// K holds the constants while they are being tuned.
var K = knobs{
	usualSpan: 50, usualMin: 10e9, span: 100, trust: 10, swell: 2, slack: 5, root: 1, surge: 1.7, surgeMin: 4, d: 2, most: 0.75, scouts: 0.6,
	growth: 1.3, evidence: 10, wait: 0.6, steady: 1, band: 2, dry: 0.25, dry2: 0.3, rescout: 1, ffloor: 0.5, minRound: 50e6, soon: 15, c: 1, j: 0.5, k: 2, l: 0.4,
	aim: 1.5, prompt: 1.25, grow: 1.8, probeCut: 0.5, roundSize: 16, turns: 2, probeEvery: 400, late: 1.5, votes: 5, light: 0.8, keyC: 1, grace: 1e9, floor: 3, n: 4, o: 2, b: 2, sunk: 0.6,
	power: 2, held: 0.8, borrow: 0.5, a: 3, cover: 0.6, window: 3, e: 0.3, g: 1, h: 2.5, i: 1, m: 1,
}

type knobs struct {
	usualSpan, usualMin, span, trust, swell, slack, root, surge, surgeMin, most, scouts, growth, evidence, wait, steady, band, dry, dry2, rescout, ffloor, minRound, soon float64
	aim, prompt, grow, probeCut, roundSize, turns, probeEvery, late, votes, light, keyC, grace, floor, sunk                                                               float64
	cover, window, power, held, borrow, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o                                                                                       float64
}
