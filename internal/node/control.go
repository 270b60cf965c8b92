package node

import "context"

type control struct{}

func (n *Node) startControl() error { return nil }

// join starts the quorum and the lifecycle, and returns once the broker is RUNNING.
func (n *Node) join(context.Context) error { return nil }

// leave runs the controlled shutdown. It is called even if the start failed.
func (n *Node) leave(context.Context) error { return nil }
