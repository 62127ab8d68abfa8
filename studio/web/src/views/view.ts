import type { ComponentType } from "react";
import type { Json } from "../protocol";
import type { Sample } from "../samples";

/** A way to show an output's items. To add one, write a module and list it in `index.ts`. */
export interface View {
  name: string;
  /** Whether it is the natural view of a value. A record of one field comes as that field's value. */
  suits(value: Json): boolean;
  /** The samples are oldest first, and of any kind, since a view can be pinned. */
  Show: ComponentType<{ samples: Sample[] }>;
}
