package overload

// K holds the constants while they are being tuned.
var K = knobs{
	usualSpan: 50, clip: 10, span: 100, trust: 12, swell: 2, slack: 4, root: 1, surge: 2, scoutLeft: 4,
	growth: 1.2, evidence: 4.5, slower: 0, steady: 6,
	aim: 1.6, prompt: 1.25, slow: 2.1, probeCut: 0.5, roundWeight: 16, probeWeight: 16, probeEvery: 60, late: 1.5, shed: 0.25, keyC: 1, grace: 2.5e9, floor: 3,
}

type knobs struct {
	usualSpan, clip, span, trust, swell, slack, root, surge, scoutLeft, growth, evidence, slower, steady float64
	aim, prompt, slow, probeCut, roundWeight, probeWeight, probeEvery, late, shed, keyC, grace, floor    float64
	a, b, c, d, e, f                                                                                     float64
}
