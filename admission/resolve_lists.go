package admission

import (
	"github.com/weir/weir/internal/addrlist"
)

// allowList loads the allow list of the policy, or with a prefix that of a route.
func (r *resolver) allowList(prefix string, entries, files []string) *addrlist.Set {
	if len(entries)+len(files) == 0 {
		r.refuseEmpty(prefix+"allow", entries, "addresses")
		r.refuseEmpty(prefix+"allow_files", files, "files")
	}
	return addrlist.Load(prefix+"allow", entries, prefix+"allow_files", files, r.List)
}

// refuseEmpty keeps a list that a template or a query has left empty from admitting everybody.
func (r *resolver) refuseEmpty(setting string, list []string, items string) {
	if list != nil && len(list) == 0 {
		r.Addf(setting, "[] could mean everybody or nobody; list some %s, or remove it to admit everybody", items)
	}
}
