package overload

import (
	"flag"
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/weir/weir/internal/testkit/testload"
)

var (
	apps     = flag.Uint64("apps", 0, "how many applications to draw")
	firstApp = flag.Uint64("first-app", 2_000_000, "the seed of the first; the controller was tuned on seeds under a million")
)

// survey plays the drawn applications, each behind a fresh guard.
func survey(t *testing.T, c contender) (s testload.Survey) {
	for i := range *apps {
		s.Add(*firstApp+i, func(calls []*testload.Call, seed uint64) {
			synctest.Test(t, func(*testing.T) { testload.Play(calls, c.make(nil), seed) })
		})
	}
	return s
}

func TestSurvey(t *testing.T) {
	if *apps == 0 {
		t.Skip("it takes minutes; run make overload")
	}
	var surveys []testload.Survey
	for _, c := range playing() {
		surveys = append(surveys, survey(t, c))
	}
	printHeading(fmt.Sprint(*apps, " applications"))
	fmt.Print("| healthy: served |")
	for _, s := range surveys {
		fmt.Printf(" %.2f%% |", 100*testload.Mean(s.Healthy).Served)
	}
	fmt.Println()
	printScores("overloaded", surveys, func(s testload.Survey) []testload.Score { return s.Rest })
	printScores("at first", surveys, func(s testload.Survey) []testload.Score { return s.First })
}

func printScores(span string, surveys []testload.Survey, scores func(testload.Survey) []testload.Score) {
	var bystanders, light, goodput string
	for _, s := range surveys {
		mean, tenth := testload.Summarise(scores(s))
		bystanders += fmt.Sprintf(" %s; %s |", percent(mean.Bystanders.Served), percent(mean.Bystanders.Waited))
		light += fmt.Sprintf(" %s |", percent(mean.Light.Served))
		goodput += fmt.Sprintf(" %s; %s |", percent(mean.Goodput), percent(tenth))
	}
	fmt.Printf("| %s: bystanders served; held up |%s\n", span, bystanders)
	fmt.Printf("| %s: light endpoints served |%s\n", span, light)
	fmt.Printf("| %s: mean goodput; tenth percentile |%s\n", span, goodput)
}
