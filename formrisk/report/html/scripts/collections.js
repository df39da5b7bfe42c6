export function getUniqueValues(values) {
  return [...new Set(values)];
}

export function groupBy(items, getKey) {
  const groups = new Map();
  for (const item of items) {
    const key = getKey(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

export function indexByName(items) {
  return new Map(items.map((item) => [item.name, item]));
}

/** Return the mean of the non-null values, or null if there are none. */
export function computeMean(values) {
  const definedValues = values.filter((value) => value != null);
  return definedValues.length
    ? definedValues.reduce((sum, value) => sum + value, 0) / definedValues.length
    : null;
}

/** Return the [min, max] of the finite values in all arrays, or [0, 1] if there are none. */
export function computeExtent(...valueArrays) {
  let [low, high] = [Infinity, -Infinity];
  for (const values of valueArrays) {
    for (const value of values) {
      if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
    }
  }
  return low <= high ? [low, high] : [0, 1];
}

/** Wrap `compute` in an LRU cache of `maxSize` results, keyed by the arguments as JSON. */
export function memoize(compute, maxSize = Infinity) {
  const cache = new Map();
  return (...args) => {
    const key = JSON.stringify(args);
    const result = cache.has(key) ? cache.get(key) : compute(...args);
    cache.delete(key);
    cache.set(key, result);
    if (cache.size > maxSize) cache.delete(cache.keys().next().value);
    return result;
  };
}
