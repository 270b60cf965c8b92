package harness

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Jars is a class path: a profile of interop/java/pom.xml.
type Jars string

// The class paths.
const (
	Kafka44     Jars = "kafka-4.4" // Clients, Streams, Connect, the tools and the broker.
	Kafka39     Jars = "kafka-3.9" // The broker.
	MirrorMaker Jars = "mirror-maker"
	Streams42   Jars = "streams-4.2"
	Clients39   Jars = "clients-3.9"

	SpringKafkaTest Jars = "spring-kafka-test" // With JUnit and Kafka's broker.
	Testcontainers  Jars = "testcontainers"
)

const (
	installJDK = "a JDK, version 17 or later"
	// setUpLimit bounds a first download or build.
	setUpLimit = 10 * time.Minute
)

// quickStart suits a JVM that lives for seconds beside many others.
var quickStart = []string{"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xmx512m"}

// dir returns the directory of the jars, which Maven fills on first use.
func (j Jars) dir(t T) string {
	t.Helper()
	pom := Path(t, "interop/java/pom.xml")
	return cached(t, string(j), []string{readFile(t, pom)}, func(dir string) {
		Require(t, "java", installJDK)
		mvn := Require(t, "mvn", "Apache Maven")
		outputWithin(t, setUpLimit, exec.Command(mvn, "--batch-mode", "--quiet", "--file", pom,
			"--activate-profiles", string(j), "dependency:copy-dependencies", "-DoutputDirectory="+dir))
	})
}

// Program is a Java class path, ready to run.
type Program struct {
	t         T
	classPath string
	// Flags are the JVM's. They favour a quick start; a benchmark replaces them.
	Flags []string
}

// Java compiles sources against jars, unless an earlier run has. A source is a
// file or a directory, named from the repository's root. A directory with a
// META-INF is put on the class path too. With no source, the program is the jars alone.
func Java(t T, jars Jars, sources ...string) *Program {
	t.Helper()
	p := &Program{t: t, classPath: filepath.Join(jars.dir(t), "*"), Flags: slices.Clone(quickStart)}
	if len(sources) == 0 {
		return p
	}
	var files []string
	inputs := []string{p.classPath}
	for _, source := range sources {
		check(t, filepath.WalkDir(Path(t, source), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() && strings.HasSuffix(path, ".java") {
				files, inputs = append(files, path), append(inputs, readFile(t, path))
			}
			return err
		}))
	}
	classes := cached(t, "classes", inputs, func(dir string) {
		args := []string{"-J-XX:TieredStopAtLevel=1", "--release", "17", "-encoding", "UTF-8", "-proc:none", "-cp", p.classPath, "-d", dir}
		Output(t, exec.Command(Require(t, "javac", installJDK), append(args, files...)...))
	})
	for _, source := range sources {
		if exists(Path(t, source+"/META-INF")) {
			p.classPath += string(os.PathListSeparator) + Path(t, source)
		}
	}
	p.classPath += string(os.PathListSeparator) + classes
	return p
}

// Prepend puts a jar at the head of the class path.
func (p *Program) Prepend(jar string) { p.classPath = jar + string(os.PathListSeparator) + p.classPath }

// Command returns the command that runs a main class.
func (p *Program) Command(mainClass string, args ...string) *exec.Cmd {
	p.t.Helper()
	return exec.Command(Require(p.t, "java", installJDK), slices.Concat(p.Flags, []string{
		"-Dfile.encoding=UTF-8",
		"-Dlog4j2.configurationFile=" + Path(p.t, "interop/java/log4j2.properties"),
		// A killed JVM leaves its unpacked native libraries behind.
		"-Djava.io.tmpdir=" + p.t.TempDir(),
		"-cp", p.classPath, mainClass,
	}, args)...)
}

// toolClasses has the main class of each kafka-NAME.sh, under org.apache.kafka.tools.
var toolClasses = map[string]string{
	"acls":                      "AclCommand",
	"broker-api-versions":       "BrokerApiVersionsCommand",
	"client-metrics":            "ClientMetricsCommand",
	"cluster":                   "ClusterTool",
	"configs":                   "ConfigCommand",
	"console-consumer":          "consumer.ConsoleConsumer",
	"console-producer":          "ConsoleProducer",
	"consumer-groups":           "consumer.group.ConsumerGroupCommand",
	"consumer-perf-test":        "ConsumerPerformance",
	"delete-records":            "DeleteRecordsCommand",
	"dump-log":                  "DumpLogSegments",
	"features":                  "FeatureCommand",
	"get-offsets":               "GetOffsetShell",
	"groups":                    "GroupsCommand",
	"leader-election":           "LeaderElectionCommand",
	"log-dirs":                  "LogDirsCommand",
	"metadata-quorum":           "MetadataQuorumCommand",
	"producer-perf-test":        "ProducerPerformance",
	"reassign-partitions":       "reassign.ReassignPartitionsCommand",
	"streams-application-reset": "StreamsResetter",
	"streams-groups":            "streams.StreamsGroupCommand",
	"topics":                    "TopicCommand",
	"transactions":              "TransactionsCommand",
}

// Tool returns the command for Apache Kafka's kafka-NAME.sh.
func Tool(t T, name string, args ...string) *exec.Cmd {
	t.Helper()
	return Java(t, Kafka44).Tool(name, args...)
}

// Tool returns the command for kafka-NAME.sh, run with the program's flags.
func (p *Program) Tool(name string, args ...string) *exec.Cmd {
	p.t.Helper()
	class, ok := toolClasses[name]
	if !ok {
		p.t.Fatalf("the harness has no tool %q; add it to toolClasses", name)
	}
	return p.Command("org.apache.kafka.tools."+class, args...)
}
