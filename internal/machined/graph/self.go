package graph

// Graph is for a controller that judges the node as a whole. Nothing in it wakes the controller.
func (tx *Tx) Graph() *Graph { return tx.graph }
