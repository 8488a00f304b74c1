package replay

import (
	"strings"
	"testing"
)

func with(fields, request string) string {
	return strings.Replace(line(0, 5, a, request, 200), "{", "{"+fields, 1)
}

func keyed(source, terms string) string {
	return "identities: {key: {" + source + `}}, routes: [{name: api, match: ["/orgs/{org}/"], limits: [{name: calls, by: identity.key, ` + terms + "}]}]"
}

func wantNote(t *testing.T, r *Report, want string) {
	t.Helper()
	if !strings.Contains(strings.Join(r.Notes, "\n"), want) {
		t.Errorf("%q is not in %q", want, r.Notes)
	}
}

func TestIdentitiesAreReplayedIfTheLogHasThemAndElseLeftOut(t *testing.T) {
	for source, one := range map[string]string{
		"header: x-api-key": with(`"http_x_api_key":"WHO",`, "GET /orgs/o/"),
		"bearer: true":      with(`"http_authorization":"Bearer WHO",`, "GET /orgs/o/"),
		"basic_user: true":  with(`"remote_user":"WHO",`, "GET /orgs/o/"),
		"cookie: session":   with(`"http_cookie":"a=1; session=WHO",`, "GET /orgs/o/"),
		"query: token":      with("", "GET /orgs/o/?a=1&token=WHO"),
		"path: org":         with("", "GET /orgs/WHO/"),
	} {
		t.Run(source, func(t *testing.T) {
			s := setup(t, keyed(source, "window: 2/m"))
			by := func(who string, n int) string { return strings.Repeat(strings.Replace(one, "WHO", who, 1), n) }
			r := run(t, s, by("secret1", 3), by("secret2", 2))
			var text strings.Builder
			if wantRefused(t, r, 5, 1); r.Print(&text) != nil || strings.Contains(text.String(), "secret") || r.Limits[len(r.Limits)-1].LeftOut {
				t.Errorf("got:\n%s", &text)
			}
			if wantNote(t, r, "Identity key came from"); source == "path: org" {
				return
			}
			r = run(t, s, strings.Repeat(with(`"http_cookie":"a=1","http_authorization":"REDACTED",`, "GET /orgs/o/?a=1"), 5))
			if wantRefused(t, r, 5, 0); !r.Limits[len(r.Limits)-1].LeftOut {
				t.Errorf("got %+v", r.Limits)
			}
			wantNote(t, r, "Left out, since no line has")
		})
	}
}

func TestRequestsWithoutALoggedIdentityAreTreatedAsThePolicySays(t *testing.T) {
	log := strings.Repeat(with("", "GET /orgs/o/"), 3) + with(`"http_x_key":"k",`, "GET /orgs/o/")
	r := run(t, setup(t, keyed("header: X-Key", "window: 2/m")), log)
	wantRefused(t, r, 4, 1)
	wantNote(t, r, "1 of 4 requests have. The others shared one budget in: calls")
	wantRefused(t, run(t, setup(t, keyed("header: X-Key, optional: true", "window: 2/m")), log), 4, 0)
}

func TestALimitByALoggedIdentityNeverWaits(t *testing.T) {
	r := run(t, setup(t, keyed("path: org", "rate: 1/s, burst: 1, wait: 2s")), strings.Repeat(with("", "GET /orgs/o/"), 5))
	wantRefused(t, r, 5, 2)
	wantNote(t, r, "deeper burst")
}

func TestUnitsAndPlansAreNamed(t *testing.T) {
	log := strings.Repeat(with("", "GET /orgs/o/"), 3)
	r := run(t, setup(t, keyed("path: org", "window: 1/m, unit: tokens")), log)
	if wantRefused(t, r, 3, 0); !r.Limits[len(r.Limits)-1].LeftOut {
		t.Errorf("got %+v", r.Limits)
	}
	wantNote(t, r, "count something other than requests: calls")
	wantNote(t, run(t, setup(t, keyed("path: org", "window: 1/m, plans: {pro: {window: 9/m}}")), log), "default terms: calls")
}

func TestALimitByTwoIdentitiesIsLeftOutUnlessTheLogHasBoth(t *testing.T) {
	const limit = "limits: [{name: pair, by: identity.key+identity.org, window: 1/m}]"
	log := strings.Repeat(with(`"http_x_api_key":"k",`, "GET /"), 3)
	for sources, note := range map[string]string{
		"key: {header: x-api-key}":                       "only the program knows identities: pair",
		"key: {header: x-api-key}, org: {header: x-org}": "no line has the header X-Org: pair",
	} {
		r := run(t, setup(t, "identities: {"+sources+"}, "+limit), log)
		if !r.Limits[0].LeftOut {
			t.Errorf("%s: got %+v", sources, r.Limits[0])
		}
		wantNote(t, r, note)
	}
}
