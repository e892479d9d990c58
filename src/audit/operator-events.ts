export const operatorEvents = [] as const;
