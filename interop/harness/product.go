package harness

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
)

// Product is a kind of broker.
type Product string

// The products.
const (
	Millrace Product = "Millrace"
	Kafka    Product = "Kafka"
)

// Subject returns the product under test: Millrace, unless INTEROP_BROKER=kafka.
func Subject() Product {
	if os.Getenv("INTEROP_BROKER") == "kafka" {
		return Kafka
	}
	return Millrace
}

// Binary returns the path of a millrace binary built from this tree.
func Binary(t T) string {
	t.Helper()
	if path := os.Getenv("INTEROP_MILLRACE"); path != "" {
		return path
	}
	path, err := build()
	check(t, err)
	return path
}

var build = sync.OnceValues(func() (string, error) {
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	// go test reuses a result unless a file that the test itself read has
	// changed, and it does not see what the compiler reads.
	for _, dir := range []string{"cmd", "internal"} {
		if err := filepath.WalkDir(filepath.Join(root, dir), func(_ string, _ fs.DirEntry, err error) error { return err }); err != nil {
			return "", err
		}
	}
	// A directory per calling program, since go test runs packages at once.
	path := filepath.Join(root, "bin", "for-"+filepath.Base(os.Args[0]), "millrace")
	if runtime.GOOS == "windows" {
		path += ".exe"
	}
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", path, "./cmd/millrace")
	cmd.Dir, cmd.Env = root, append(os.Environ(), "CGO_ENABLED=0") // As a release is built.
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building Millrace: %w\n%s", err, out)
	}
	return path, nil
})

// kafkaFlags are the heap and collector that kafka-server-start.sh chooses.
var kafkaFlags = []string{
	"-Xms1G", "-Xmx1G", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35",
	"-XX:+ExplicitGCInvokesConcurrent", "-XX:MaxInlineLevel=15",
}

// kafkaSettings are what Kafka needs beyond Millrace's settings. Its internal
// topics do not adapt to a cluster of fewer than three.
func kafkaSettings(nodes int) map[string]string {
	replicas := strconv.Itoa(min(nodes, 3))
	inSync := strconv.Itoa(min(nodes, 3)/2 + 1)
	return map[string]string{
		"process.roles":                                    "broker,controller",
		"controller.listener.names":                        "CONTROLLER",
		"offsets.topic.replication.factor":                 replicas,
		"transaction.state.log.replication.factor":         replicas,
		"transaction.state.log.min.isr":                    inSync,
		"share.coordinator.state.topic.replication.factor": replicas,
		"share.coordinator.state.topic.min.isr":            inSync,
	}
}

// Command writes the node's settings file and returns the command that serves
// it. An empty Kafka directory is formatted first.
func (n *Node) Command() *exec.Cmd {
	t := n.cluster.t
	t.Helper()
	file := n.writeSettings(n.DataDir)
	if n.cluster.Product == Millrace {
		return exec.Command(cmp.Or(n.Binary, Binary(t)), "serve", "--config", file, "--console", cmp.Or(n.Console, "off"))
	}
	java := Java(t, n.cluster.release)
	if !exists(n.DataDir) {
		// Formatting costs a JVM, and its result depends on little.
		inputs := []string{java.classPath, n.Settings["node.id"], n.Settings["process.roles"]}
		formatted := cached(t, "formatted", inputs, func(dir string) {
			const clusterID = "bWlsbHJhY2UtaGFybmVzcw"
			Output(t, java.Command("kafka.tools.StorageTool", "format", "--cluster-id", clusterID, "--config", n.writeSettings(dir)))
		})
		check(t, os.CopyFS(n.DataDir, os.DirFS(formatted)))
	}
	if n.cluster.benchmark {
		java.Flags = kafkaFlags
	}
	return java.Command("kafka.Kafka", file)
}

func (p Product) readyLine() string {
	if p == Kafka {
		return "Kafka Server started"
	}
	return "millrace ready"
}
