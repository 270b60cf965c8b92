// The JSON that the pages read, for the type checker. A number that is not known is -1.

declare namespace Api {
  interface List<T> { items: T[]; warnings?: string[]; restricted?: boolean }
  interface Session { user?: string; node: number; quorumLost?: boolean }

  interface Ailments { offline: number; unavailable: number; underMinIsr: number; underReplicated: number; minIsrUnknown?: number }
  interface Partition {
    partition: number; leader: number; replicas: number[] | null; isr: number[] | null;
    start: number; end: number; bytes: number; health?: string; cause?: string;
  }
  interface Setting { name: string; value: string; overridden: boolean }
  interface Topic extends Ailments {
    name: string; id: string; internal: boolean; replicationFactor: number; records: number; end: number; bytes: number;
    partitions: Partition[]; settings?: Setting[]; warnings?: string[];
  }
  interface Bytes { text?: string; hex?: string; size: number; truncated?: boolean }
  interface TopicRecord {
    partition: number; offset: number; time?: string; key: Bytes | null; value: Bytes | null;
    headers?: {key: string; value: Bytes | null}[]; headerCount?: number; transaction?: string;
  }
  interface Records extends List<TopicRecord> { notes?: string[] }

  interface Lags { lag: number; knownLag: number; unknownLags: number; withheld?: boolean; denied?: boolean }
  interface Position { partition: number; committed: number; end: number; lag: number; member?: string; note?: string }
  interface Input extends Lags { topic: string; repartition?: boolean; end: number; partitions: Position[] }
  interface Reader extends Lags {
    id: string; type: string; state: string; coordinator: number; assignor?: string; inputs?: Input[]; warnings?: string[];
  }
  interface GroupMember {
    id: string; instanceId?: string; clientId: string; host: string; software?: string; assignment?: Record<string, number[]>;
  }
  interface Group extends Reader { members?: GroupMember[] }
  interface Sample { at: number; rate: number; lag: number; partial?: boolean; rebalanced?: boolean }
  interface Past { now: number; spanMs: number; groups: Record<string, Sample[]> }

  interface Problem { kind: string; detail: string; topics?: string[]; nearMatches?: Record<string, string[]> }
  interface Task {
    subtopology: string; partition: number; role: string; stateful: boolean; revoking?: boolean;
    inputLag: number; stateLag: number; stateSize: number; reason?: string; movingTo?: string;
    progress?: {queued: boolean; remainingMs: number}; inputRate?: number; processRate?: number; dropped?: number;
    stores?: {name: string; keys: number; bytes?: number}[];
  }
  interface Member { id: string; clientId: string; version?: string; departed?: boolean; tasks?: Task[]; state?: string; busy?: number }
  interface Thread { clientId: string; process: string; endpoint?: string }
  interface Instance {
    process: string; host: string; endpoint?: string; rack?: string; tags?: Record<string, string>; members: Member[];
    build?: string; lagMs?: number; state?: string;
  }
  interface Rebalance {
    epoch: number; started: string; ended?: string; superseded?: boolean; causes?: string[]; causeCount: number;
    moves?: {task: string; from?: string; to: string; reason: string}[]; moveCount: number; threads?: Record<string, Thread>;
  }
  interface Change { text: string; kind?: string; unsafe?: boolean }
  interface Release { build?: string; firstSeen?: string; since?: string; replaced?: string; changes?: Change[] }
  interface Version extends Release { version: string; current: boolean; members: number }
  interface Advice { summary: string; instances?: number; fallingBehind?: boolean; hotTask?: string }
  interface Application extends Reader {
    moving: boolean; advice?: Advice; problems?: Problem[]; instances?: Instance[]; subtopologies?: object[];
    versions?: Version[]; refusal?: {at: string; message: string}; leftBehind?: string[]; rebalances?: Rebalance[];
    historyWithheld?: boolean; missingOutputs?: string[]; unwritable?: string[]; description?: object; descriptions?: Release[];
    unmetSettings?: {topic: string; name: string; value: string; wanted: string}[];
  }

  interface Box { x: number; y: number; w: number; h: number }
  interface GraphNode extends Box { kind: string; name: string; note?: string; lines: string[] }
  interface Edge { from: number; to: number; state?: boolean; path: string }
  interface Graph { nodes: GraphNode[]; edges: Edge[]; groups: (Box & {label: string})[]; width: number; height: number }
  interface Drawing { graph: Graph; releases?: Release[] }
  interface Reading extends Lags, Ailments { state?: string; problems?: number; missing?: boolean; end: number }
  interface Flow { graph: Graph; readings: Reading[]; warnings?: string[]; restricted?: boolean }

  interface OffsetRange { first: number; last: number }
  interface Trouble { topic: string; partition: number; health: string; cause: string; unreadable?: OffsetRange[]; lost?: OffsetRange[] }
  interface Broker {
    id: number; address: string; rack?: string; fenced: boolean; state?: string; started?: string; clusterVersion?: number;
    troubles?: Trouble[]; repairs?: number; scrubbed?: string; leaders: number; replicas: number; bytes: number;
  }
  interface Quorum { leader: number; epoch: number; highWatermark: number; members: {id: number; voter: boolean; lag: number; silent?: boolean}[] }
  interface Move { topic: string; partition: number; adding: number[] | null; removing: number[] | null; reason: string; bytesLeft: number; stall?: string }
  interface Balance {
    paused: boolean; moves: Move[]; moveCount: number; planned: number; plannedBytes: number; waiting?: string[]; stuck?: string[];
    draining?: {broker: number; replicas: number; bytes: number}[];
  }
  interface Copy { name: string; partitions: number; copied: number; lag: number; problem?: string }
  interface Migration {
    source?: string; topics: Copy[]; groups: string[]; lag: number; secondsLeft: number; offsetsAsOf?: string; problems?: string[]; notCopied?: string[];
  }
  interface Cluster extends Ailments {
    balance?: Balance;
    id: string; brokers: Broker[]; quorum?: Quorum; quorumLost?: boolean; inService: number; topics: number; partitions: number;
    restricted?: boolean; warnings?: string[];
  }
}
