package config

import (
	"slices"
	"strings"
)

// AllRoles returns every role, which is what a node has by default.
func AllRoles() Roles { return Roles{RoleEtcd, RoleControlPlane, RoleWorker} }

// Sorted returns the known roles of the set, once each, in the order of the constants.
func (r Roles) Sorted() Roles {
	return slices.DeleteFunc(AllRoles(), func(role Role) bool { return !r.Has(role) })
}

// Strings returns the names of the roles.
func (r Roles) Strings() []string {
	names := make([]string, len(r))
	for i, role := range r {
		names[i] = string(role)
	}
	return names
}

// String joins the roles with commas.
func (r Roles) String() string { return strings.Join(r.Strings(), ",") }
