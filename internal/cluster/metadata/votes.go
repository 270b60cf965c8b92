package metadata

// Vote says whether a controller may be a voter, from Version2 on. It names the node and
// not its directory, so that an empty disk does not bring a removed voter back.
type Vote struct {
	Node     int32 `cbor:"1,keyasint"`
	Withheld bool  `cbor:"2,keyasint,omitempty"`
}

// VoteWithheld reports whether an administrator has removed a node from the voters.
func (m *Image) VoteWithheld(node int32) bool { return m.withheld.get(node) }
