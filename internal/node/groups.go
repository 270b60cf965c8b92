package node

type groups struct{}

func (n *Node) startGroups() error { return nil }
