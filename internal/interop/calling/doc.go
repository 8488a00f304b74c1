// Package calling compares httpguard.Transport with other clients. See "make calling".
package calling
