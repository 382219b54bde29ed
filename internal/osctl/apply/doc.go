// Package apply makes the nodes match the cluster file.
//
// A run surveys every node, plans, delivers and waits. It keeps no state of its
// own, so it can be killed and run again at any moment. What could cost data or
// quorum (who founds, which generations, in what order, with what way back) is
// decided by pure functions in founder.go, plan.go, order.go, method.go and rivals.go.
package apply
