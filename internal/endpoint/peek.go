package endpoint

// Peek returns the endpoint that Find would, and learns nothing. It returns nil for a
// kind of request that the tree has not seen.
func (t *Tree[T]) Peek(r *Request) *Leaf[T] {
	route := t.top.words[r.Route]
	switch {
	case route == nil:
		return nil
	case r.Name != "":
		return route.words[byName].follow(r.Name[:min(len(r.Name), maxName)], "")
	}
	n := route.words[r.Method]
	if !isStandard(r.Method) {
		n = route.words[byMethod].follow(r.Method[:min(len(r.Method), maxName)], "")
	}
	segment, rest := cut(r.Path)
	for index := 1; segment != "" && index <= maxDepth; index++ {
		var next string
		next, rest = cut(rest)
		n, segment = n.follow(segment, next), next
	}
	return n
}

// follow is [Tree.step] along what has been learnt. Its receiver may be nil.
func (n *Leaf[T]) follow(segment, next string) *Leaf[T] {
	if n == nil {
		return nil
	}
	w := n.words[segment]
	if n.holdsNames && isName(w, next) {
		w = nil
	}
	switch {
	case w != nil:
		return w
	case n.wildcard == nil && n.isWildcard() && n.parent.isWildcard():
		return n
	}
	return n.wildcard
}
