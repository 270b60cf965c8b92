package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"
)

// cpuTime returns the seconds of CPU that a process has used. Its clock counts
// nanoseconds, where /proc counts hundredths of a second.
func cpuTime(pid int) (float64, error) {
	const schedulerClock = 2
	var now unix.Timespec
	if err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &now); err != nil {
		return 0, fmt.Errorf("reading the CPU time of process %d: %w", pid, err)
	}
	return float64(now.Nano()) / 1e9, nil
}

// residentMiB returns a process's resident memory, now and at its peak.
func residentMiB(pid int) (now, peak float64, err error) {
	status := fmt.Sprintf("/proc/%d/status", pid)
	if now, err = mebibytes(status, "VmRSS"); err == nil {
		peak, err = mebibytes(status, "VmHWM")
	}
	return now, peak, err
}

func machine() string {
	memory, _ := mebibytes("/proc/meminfo", "MemTotal")
	return fmt.Sprintf("%d cores (%s), %.0f GiB, linux/%s, %s.",
		runtime.NumCPU(), procField("/proc/cpuinfo", `model name\s*: (.*)`), memory/1024, runtime.GOARCH, runtime.Version())
}

func mebibytes(path, field string) (float64, error) {
	kib, err := strconv.ParseFloat(procField(path, field+`:\s*(\d+) kB`), 64)
	if err != nil {
		return 0, fmt.Errorf("%s has no %s", path, field)
	}
	return kib / 1024, nil
}

func procField(path, pattern string) string {
	text, _ := os.ReadFile(path)
	if match := regexp.MustCompile(pattern).FindSubmatch(text); match != nil {
		return string(match[1])
	}
	return "unknown"
}

func openFiles(pid int) float64 {
	entries, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	return float64(len(entries))
}

// evict writes a file out and drops it from the page cache.
func evict(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return errors.Join(file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
}
