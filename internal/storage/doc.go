// Package storage holds bytes on disk: logs, the encoding of Millrace's own
// records, and the seam through which all of it reaches a file system. Nothing
// here knows of other nodes.
package storage
