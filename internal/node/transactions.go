package node

type transactions struct{}

func (n *Node) startTransactions() error { return nil }
