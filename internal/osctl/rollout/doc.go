// Package rollout moves the nodes of a cluster to another image, or back.
//
// It keeps no progress of its own. Before each step it looks at the cluster, and
// pure functions of that view say what stands in the way (MakePlan) and which
// nodes are due (Next). So a run that was killed needs no recovery but another run.
package rollout
