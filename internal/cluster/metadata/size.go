package metadata

import "github.com/millrace-io/millrace/internal/auth"

// MaxBytes bounds Image.Bytes, so that a snapshot fits in one request to another node.
const MaxBytes = 48 << 20

// Bytes estimates the size of the image's snapshot, from above. It leaves out the brokers,
// which are few.
func (m *Image) Bytes() int64 { return m.bytes }

func settingsBytes(name string, overrides map[string]string) (bytes int64) {
	for key, value := range overrides {
		bytes += int64(len(key) + len(value) + 8)
	}
	if bytes > 0 {
		bytes += int64(len(name) + 16)
	}
	return bytes
}

func partitionBytes(p *Partition) int64 {
	if p == nil {
		return 0
	}
	return int64(48 + 8*len(p.Replicas))
}

func topicBytes(t *Topic) int64 {
	bytes := int64(len(t.Name)+56) + settingsBytes(t.Name, t.Overrides) + copyBytes(t.Copy)
	for _, p := range t.Partitions {
		bytes += partitionBytes(p)
	}
	return bytes
}

func copyBytes(c Copy) int64 {
	if c.Phase == Native {
		return 0
	}
	return 56
}

func aclBytes(key string) int64 { return int64(len(key) + 32) }

func credentialBytes(c *auth.Credential) int64 {
	if c == nil {
		return 0
	}
	return int64(len(accountKey(c.Account)) + len(c.Salt) + 160)
}
