// Package release tests what a release promises as a whole: the layering of its
// packages, its recorded API, and that the docs' snippets and links work.
package release
