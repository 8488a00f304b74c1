// Package config reads weir's policy file, and keeps running guards in step
// with it.
//
// [Load] turns YAML or JSON into the three guards' Config structs, or reports
// every fault with its file, line and remedy. [Overrides] holds the settings
// that a deployment gives by flag or in the environment. [Watch] applies each
// change of the policy or of its list files to all the guards or to none.
//
// The package is optional: all that a file can say, a Go literal can say too.
package config
