package addrlist

import (
	"fmt"
	"strings"
)

// noteRented looks at a string in a JSON file for the mark by which a cloud
// provider labels the ranges of its customers' machines.
func (s *survey) noteRented(key, value string) {
	switch {
	case key == "service" && (value == "EC2" || value == "AMAZON"):
		s.rented = "service:CLOUDFRONT"
	case key == "service" && value == "Google Cloud":
		s.rented = "scope:europe-west1"
	case key == "name" && strings.HasPrefix(value, "AzureCloud"):
		s.rented = "name:AzureFrontDoor.Backend"
	case key == "tags" && value == "OCI":
		s.rented = "tags:OSN"
	case key == "actions" && resemblesEntry(value): // GitHub's runners
		s.rented = "hooks"
	}
}

// grants reports whether the files of a setting let their addresses in.
func grants(filesSetting string) bool {
	return filesSetting == "allow_files" || filesSetting == proxyFiles
}

func errRented(name string, s *Set) error {
	return fmt.Errorf("%s: this has ranges that the provider rents to anybody; add #select to the name for those that you mean, such as #select=%s", name, s.rented)
}
