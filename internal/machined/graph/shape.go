package graph

// Shape is a controller's place in the graph.
type Shape struct {
	Name string
	// Inputs and Outputs are names of kinds.
	Inputs, Outputs []string
	// Waits is empty unless the controller is blocked.
	Waits []Wait
}

// Shapes lists the controllers in the order in which they were added.
func (g *Graph) Shapes() []Shape {
	waits := Waits.List(g)
	shapes := make([]Shape, len(g.controllers))
	for i, c := range g.controllers {
		shapes[i] = Shape{Name: c.Name, Inputs: c.Inputs.names(), Outputs: c.Outputs.names(), Waits: waits[c.Name]}
	}
	return shapes
}

func (kinds Kinds) names() []string {
	names := make([]string, len(kinds))
	for i, kind := range kinds {
		names[i] = kind.Describe().Name
	}
	return names
}
