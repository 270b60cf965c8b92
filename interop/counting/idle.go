package counting

// AddIdleCounter creates a counter's topics, and sends it nothing.
func (a *App) AddIdleCounter(name string, partitions int32) *Counter {
	a.t.Helper()
	a.cluster.CreateTopics(partitions, nil, a.ID+"-"+name+"-in", a.ID+"-"+name+"-out")
	return &Counter{t: a.t, name: name, stopInput: func() {}}
}
