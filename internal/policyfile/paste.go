package policyfile

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

var (
	comment        = regexp.MustCompile(`(^|[ \t])#`)
	detachedOption = regexp.MustCompile(`^[ \t]#(select=|may_be_empty)`)
)

// findSlip finds what comes with a policy that was pasted from a page or a chat. YAML
// would blame something else for it, or quietly read another policy than the one shown.
func findSlip(lines []string) *Fault {
	for i, line := range lines {
		settings, remark := line, ""
		if at := comment.FindStringIndex(line); at != nil {
			settings, remark = line[:at[0]], line[at[0]:]
		}
		trimmed := strings.TrimSpace(settings)
		switch odd := strings.IndexFunc(settings, isOddSpace); {
		case strings.HasPrefix(trimmed, "```") || strings.HasPrefix(trimmed, "~~~"):
			return &Fault{Line: i + 1, Problem: "this is a Markdown fence, and no part of the policy; remove the fences around it"}
		case odd >= 0:
			r, _ := utf8.DecodeRuneInString(settings[odd:])
			return &Fault{Line: i + 1, Problem: fmt.Sprintf(`column %d has a non-breaking or invisible space (%U); replace each with a plain space, or write \u%04x within double quotes`,
				1+utf8.RuneCountInString(settings[:odd]), r, r)}
		case trimmed != "" && detachedOption.MatchString(remark):
			return &Fault{Line: i + 1, Problem: "after a space, # starts a comment and not a list file's option; remove the space"}
		}
	}
	return nil
}

func isOddSpace(r rune) bool {
	const zeroWidthSpace, wordJoiner = '\u200b', '\u2060'
	return r >= utf8.RuneSelf && (unicode.Is(unicode.Zs, r) || r == zeroWidthSpace || r == wordJoiner)
}
