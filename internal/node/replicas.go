package node

type replicas struct{}

func (n *Node) startReplicas() error { return nil }
